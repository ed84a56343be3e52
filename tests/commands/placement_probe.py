"""Trains on four logical CPUs, made before TensorFlow starts, and says what ran where."""

import json
import sys
from collections import defaultdict

import tensorflow as tf

import nested_mil_tf as mil

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)


def main(records, run, options):
    from nested_mil_tf.methods.nested.solver import NeutralSolver
    from nested_mil_tf.training.steps import Steps

    places = defaultdict(set)
    step, solve = Steps.run, NeutralSolver.solve

    def watched_step(self, inputs, graph, rate):
        sums = step(self, inputs, graph, rate)
        if self._phase.name == "phase 1" and "variables" not in places:
            places["variables"] = {
                (v.shape.rank, v.device[-1]) for v in self.variables if v.shape.rank > 1
            }
            for op in self.traces[graph].graph.get_operations():
                places["head" if "dense" in op.name and op.type == "MatMul" else op.type].add(
                    op.device[-1:]
                )
                if op.type == "ResourceApplyAdam":
                    captured = {id(inner): outer for outer, inner in op.graph.captures}
                    places["update_beside_variable"].add(
                        captured[id(op.inputs[0])].device[-1] == op.device[-1]
                    )
        return sums

    def watched_solve(self, *arguments):
        places["solver"].add(self._input.pixels.value.device[-1])
        return solve(self, *arguments)

    Steps.run, NeutralSolver.solve = watched_step, watched_solve
    mil.train(records, run, mil.TrainOptions(**json.loads(options)))
    print(json.dumps({name: sorted(found) for name, found in places.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
