"""Cross-validates the default model, AutoGluon and a stacking script, and prints a Markdown table.

All three get the same five folds. The peers get the features of every backbone that our model
kept, and a sentence encoder's for any text, and are charged no time for them. AutoGluon has as
many minutes as we do, for all folds and targets together.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import nested_mil_tf as mil
from benchmarks.experts.handover import ScoredCases, scored_cases
from nested_mil_tf.reports.compare.paired import paired_interval
from nested_mil_tf.runs.run_folder import RunFolder
from tf_records.records import Records

_FOLDS = 5
_TASKS_OF_THE_PEERS = {"one_label", "ordered", "amount"}
_HEADER = (
    "| Target | Cases | Figure | nested-mil | Stacking script | Our lead | AutoGluon | Our lead |\n"
    "| --- | --- | --- | --- | --- | --- | --- | --- |"
)


def main() -> None:
    """Trains into the run folder, unless that is finished, and prints a row for each target."""
    arguments = _parse_arguments()
    records = Records(arguments.records)
    tasks = {target.task for target in records.schema.targets}
    if records.dates is not None or tasks - _TASKS_OF_THE_PEERS:
        sys.exit("The peers take records without dates, whose targets are a class or an amount.")
    options = mil.TrainOptions(folds=_FOLDS, time_budget=arguments.minutes)
    mil.train(arguments.records, arguments.run, options)

    targets = RunFolder(arguments.run).targets
    seconds_a_fold = 60 * arguments.minutes / (_FOLDS * len(targets))
    python_by_peer = {"stacking": sys.executable, "autogluon": arguments.autogluon_python}
    print(_HEADER)
    for folder in targets:
        cases = scored_cases(records, folder)
        ours = _credit(cases, cases.our_answers)
        figure = "R2 of the logarithm" if cases.is_amount else "Accuracy"
        cells = [cases.name, str(len(ours)), figure, f"{ours.mean():.3f}"]
        for peer, python in python_by_peer.items():
            theirs = _credit(cases, _peer_answers(python, peer, cases.table, seconds_a_fold))
            low, high = paired_interval(ours - theirs, cases.table["group"].tolist())
            lead = f"{(ours - theirs).mean():+.3f} ({low:+.3f} to {high:+.3f})"
            cells += [f"{theirs.mean():.3f}", lead]
        print("|", " | ".join(cells), "|", flush=True)


def _credit(cases: ScoredCases, answers: np.ndarray) -> np.ndarray:
    """Returns a number for each case, whose mean is the accuracy or the R2."""
    truth = cases.table["target"].to_numpy()
    if cases.is_amount:
        return 1 - (answers - truth) ** 2 / truth.var()
    return (answers == truth).astype(float)


def _peer_answers(python: str, peer: str, table: pd.DataFrame, seconds: float) -> np.ndarray:
    """Returns the peer's answer to each case, from the fold that held it out."""
    script = Path(__file__).with_name("peers.py")
    with tempfile.TemporaryDirectory() as folder:
        cases, answers = Path(folder, "cases.parquet"), Path(folder, "answers.npy")
        table.to_parquet(cases)
        command = [python, str(script), peer, str(cases), str(answers), f"--seconds={seconds}"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return np.load(answers)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.experts", description=__doc__)
    parser.add_argument("records", help="a test split that their source names is left out")
    parser.add_argument("run", help="the folder that our side trains into")
    parser.add_argument(
        "--autogluon_python",
        required=True,
        help="of an environment with autogluon.tabular[lightgbm,catboost,xgboost,fastai]",
    )
    parser.add_argument("--minutes", type=float, default=15, help="the budget of each side")
    return parser.parse_args()


if __name__ == "__main__":
    main()
