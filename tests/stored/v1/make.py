"""Made the examples that README.md lists. It runs only with commit 6511269 on PYTHONPATH.

In an empty folder, `python make.py NAME...` makes the inputs and then the named examples.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

from make_inputs import make_inputs

import nested_mil_tf as mil
from nested_mil_tf.training.checkpoint import Checkpoint
from nested_mil_tf.training.steps import Steps

QUICK = {"recipe": "quick", "learning_rate": 0.01}
RESNET = {"backbone": "presets/resnet", "image_size": 64}
TUNABLE = {"backbone": "presets/tunable", "image_size": 32}
DINOV2 = {"backbone": "presets/dinov2", "image_size": 56}
SMALL_CNN = {"backbone": "small_cnn", "image_size": 16, "fine_tune": False}
TUNED = {"fine_tune": True, "epochs": 10, "batch_size": 8}
PAPER = {"recipe": "paper", "head_width": 16, "epochs": 4, "batch_size": 8, "learning_rate": 0.01}
DIRECT = {"privileged_method": "direct", "filters": 16}
PLAIN = {"privileged": "none", "regions": "windows"}
ATTENTION = {"pooling": "attention", "head_width": 16, "pool_over": "both", "dropout": 0.1}
WINDOWS = {"regions": "windows", "image_size": 128, "layer_pairs": 2, "neighbours": 2}
SLACK = {"privileged_method": "slack", "slack_lambda": 0.1, "filters": 16, "epochs": 12}

EXAMPLES = {
    "resnet": ("views", {"recipe": "quick", **RESNET}),
    "dinov2": ("views", {"recipe": "quick", "epochs": 1, **DINOV2}),
    "attention": ("views", QUICK | RESNET | ATTENTION),
    "ensemble": ("views", {"plan": "plans/ensemble.json", "learning_rate": 0.01, **RESNET}),
    "separate_towers": ("views", QUICK | TUNABLE | TUNED | {"towers": "separate"}),
    "individual_towers": ("views", QUICK | RESNET | {"towers": "individual"}),
    "paper": ("views", PAPER | TUNABLE | {"towers": "shared", "fill": "reproduction"}),
    "several_labels": ("marks", QUICK | RESNET | {"model": "nested", "pooling": "max"}),
    "windows": ("marks", QUICK | RESNET | DIRECT | WINDOWS),
    "proposals": ("marks", QUICK | TUNABLE | DIRECT | TUNED | {"image_size": 64, "roi_bins": 2}),
    "unit_length": ("marks", {"plan": "plans/unit_length.json", "learning_rate": 0.03} | PLAIN),
    "two_classes": ("two_classes", QUICK | RESNET | {"model": "miml", "filters": 16}),
    "vectors": ("vectors", QUICK | {"model": "miml", "filters": 16, "layer_pairs": 2}),
    "nested_vectors": ("vectors", QUICK | {"model": "nested", "head_width": 16}),
    "stopped_quick": ("views", QUICK | SMALL_CNN | {"epochs": 6, "head_width": 8, "dropout": 0.2}),
    "stopped_paper": ("views", PAPER | TUNABLE),
    "stopped_slack": ("marks", QUICK | RESNET | SLACK | {"image_size": 128}),
    "stopped_auto": ("views", {"time_budget": 2, "epochs": 8, "learning_rate": 0.01, **RESNET}),
}
EXPORTED = ("resnet", "windows", "vectors")
# The trial, the phase's number in it, and the step of that phase at which Ctrl-C comes.
STOPS = {
    "stopped_quick": ("1", 1, 13),
    "stopped_paper": ("1", 5, 4),
    "stopped_slack": ("2", 4, 2),
    "stopped_auto": ("3-fold2", 1, 15),
}
# The design of each step that `auto` is to try.
PLANS = {
    "ensemble": {
        # Trained for longer, DINOv2 would need no partner.
        "encoders": [RESNET, DINOV2 | {"epochs": 1, "learning_rate": 0.001}],
        "variations": [{"pooling": "max"}, {"pool_over": "bag"}],
        "folds": 3,
        "refit": True,
    },
    "unit_length": {
        "encoders": [DINOV2 | {"layer_pairs": 0, "loss": "logistic", "unit_length": True}],
        "variations": [],
        "folds": 1,
        "refit": False,
    },
}


def make(name):
    source, flags = EXAMPLES[name]
    folder, records = Path(name), f"sources/{source}/records"
    run = folder / "run"
    # A target that so few cases can show, so that some answers are flagged and some are not.
    options = mil.TrainOptions(**flags, precision="float32", target_accuracy=0.7)
    shutil.rmtree(folder, ignore_errors=True)
    if name in PLANS:
        write_plan(Path(flags["plan"]), **PLANS[name])
    if name in STOPS:
        train_until(records, run, options, *STOPS[name])
        run = shutil.copytree(run, folder / "resumed")
    mil.train(records, run, options)
    proposals = Path(f"sources/{source}/proposals.csv")
    reading = mil.SourceOptions(proposals=str(proposals) if proposals.exists() else None)
    cases = f"sources/{source}/cases.csv"
    mil.predict(cases, folder / "predictions.csv", reading, run=run, explain=True)
    if name in EXPORTED:
        mil.export(run, folder / "saved_model")
    mil.evaluate(run, split="test")
    (run / "metrics.json").rename(folder / "metrics.json")
    (run / "report.html").unlink()
    tidy(folder)


def write_plan(path, encoders, variations, **rest):
    def steps(changes):
        return [{"label": " ".join(map(str, own.values())), "changes": own} for own in changes]

    plan = {"encoders": steps(encoders), "variations": steps(variations), **rest}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({**plan, "lambdas": [], "fine_tuning": None, "minutes": 1}))


def train_until(records, run, options, trial, phase, step):
    opened, taken = [], []
    open_checkpoint, take_step = Checkpoint.__init__, Steps.run

    def noting(self, *arguments):
        opened.append(self)
        open_checkpoint(self, *arguments)

    def counting(self, *arguments):
        if (Path(opened[-1].path).parent.name, len(opened[-1].phases)) == (trial, phase):
            taken.append(None)
            if len(taken) == step:
                os.kill(os.getpid(), signal.SIGINT)
        return take_step(self, *arguments)

    with (
        mock.patch.object(Checkpoint, "__init__", noting),
        mock.patch.object(Steps, "run", counting),
        suppress(KeyboardInterrupt),
    ):
        mil.train(records, run, options)
    assert not (run / "training.json").exists(), "The run ended before its stop."


def tidy(folder):
    """Removes what names this machine, and what no test reads."""
    for name in ("resumed", "predictions.regions", "run/tensorboard"):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "run/.lock").unlink(missing_ok=True)
    started = json.loads((folder / "run/run.json").read_text())
    if started["options"].get("backbone") == TUNABLE["backbone"] and folder.name not in STOPS:
        shutil.rmtree(folder / "run/trials")  # A second copy of the model's weights.
    del started["records"]["paths"][1:]
    (folder / "run/run.json").write_text(json.dumps(started, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NESTED_MIL_CACHE"] = cache
        if not Path("sources").exists():
            make_inputs()
        for name in sys.argv[1:] or EXAMPLES:
            make(name)
