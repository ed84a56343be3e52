"""The demo, as a whole process on a processor without bfloat16."""

from benchmarks.benchmark import Conditions, Row
from benchmarks.measuring import python_cost

_GOAL_SECONDS = 60
# oneDNN is held to AVX2, and the product is kept from finding bfloat16 among the processor's flags.
_DEMO_ON_AVX2 = """
import os, sys
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
from launch.main import main
from nested_mil_tf.train_loop import machine
machine._processor_has_any = lambda *instruction_sets: False
main(["demo", f"--out={sys.argv[1]}"])
"""


def run(conditions: Conditions) -> list[Row]:
    """Times the demo with an empty cache."""
    cost = python_cost("-c", _DEMO_ON_AVX2, conditions.scratch / "demo")
    return [
        Row(
            work="The demo, without bfloat16",
            against="the goal",
            ours=cost.seconds,
            peer=_GOAL_SECONDS,
            unit="s",
            at_most=1,
            sizes="TensorFlow's kernels held to AVX2",
        )
    ]
