"""Table 2 and Figure 4 of the MIML-FCN+ paper."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.backbones.catalogue import spec_for
from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.experiments.claims import Claim, Credits
from nested_mil_tf.experiments.context import ExperimentContext, Job, PlannedTable
from nested_mil_tf.experiments.table import Table
from nested_mil_tf.methods.miml.config import MimlConfig
from nested_mil_tf.tasks.label_metrics import average_precisions
from nested_mil_tf.trials.privileged import SLACK_LAMBDAS
from nested_mil_tf.trials.runner import TrialResult
from tf_records.splitting.folds import Fold

_NO_PRIVILEGED_DATA = {"privileged": "none", "privileged_method": "slack", "pool_filters": False}
_UNUSED_WITHOUT_SLACK: dict[str, Any] = {
    name: getattr(MimlConfig, name) for name in ("slack_lambda", "slack_output", "slack_rounds")
}
_NEIGHBOUR_GRAPH = {"neighbours": 5}
_WHOLE_IMAGE = "Whole image"
_DIRECT = "Boxes as direct targets (ours)"
# The rows of Table 2. In a name, G- is the neighbour graph, +BB boxes, and +CP captions.
_VARIANTS: dict[str, dict[str, Any]] = {
    _WHOLE_IMAGE: _NO_PRIVILEGED_DATA | {"regions": "windows", "window_shapes": "whole"},
    "MIML-FCN": _NO_PRIVILEGED_DATA,
    "MIML-FCN+BB": {"privileged": "boxes"},
    "G-MIML-FCN+BB": {"privileged": "boxes", **_NEIGHBOUR_GRAPH},
    "MIML-FCN+CP": {"privileged": "captions"},
    "G-MIML-FCN+CP": {"privileged": "captions", **_NEIGHBOUR_GRAPH},
    _DIRECT: {"privileged": "boxes", "privileged_method": "direct"},
}
# Each has its statement, the row that should be ahead, and the other.
_CLAIMS = (
    ("Regions beat the whole image", "MIML-FCN", _WHOLE_IMAGE),
    ("Boxes gain through the slack loss", "MIML-FCN+BB", "MIML-FCN"),
    ("The graph gains further", "G-MIML-FCN+BB", "MIML-FCN+BB"),
    ("Captions gain through the slack loss (on MS COCO)", "MIML-FCN+CP", "MIML-FCN"),
    ("Boxes gain as direct targets (ours)", _DIRECT, "MIML-FCN"),
)
# The paper's mean average precisions. Its figure for the whole image is VeryDeep's.
_PAPER_VOC_2007 = {_WHOLE_IMAGE: 89.7, "MIML-FCN": 90.2, "MIML-FCN+BB": 92.4, "G-MIML-FCN+BB": 93.1}
_PAPER_COCO = {
    "MIML-FCN": 63.5,
    "MIML-FCN+BB": 65.6,
    "G-MIML-FCN+BB": 66.2,
    "MIML-FCN+CP": 64.6,
    "G-MIML-FCN+CP": 65.4,
}
_OTHER_METHODS_NOTE = (
    "The paper's other methods are quoted, not run; on VOC 2007: miFV 88.9, MIMLfast 87.4, WSDDN "
    "89.7, MVMI 92.0."
)
_COLUMN = "Test mAP"
_JACKKNIFE_BLOCKS = 100

_Result = dict[str, Any]
"""One test as it is stored: "mean_ap" in percent, its "pseudo_values", the "lambda" of any slack
loss, and by each phase's name, the figures of its last epoch ("phases")."""


class MimlCell(NamedTuple):
    """One figure of a table: a config, with each of its seeds."""

    context: ExperimentContext
    name: str
    configs: Sequence[MimlConfig]

    def jobs(self) -> list[Job]:
        return self.context.jobs(self.name, _result, self.configs)

    def by_seed(self) -> list[list[_Result]]:
        """Returns each seed's result on each fold."""
        return [[_result(fold, config) for fold in self.context.folds] for config in self.configs]

    def add_to(self, table: Table, row: str, column: str) -> None:
        for by_fold in self.by_seed():
            table.add(row, column, float(np.mean([result["mean_ap"] for result in by_fold])))

    def credits(self) -> Credits:
        return [
            [value for result in by_fold for value in result.get("pseudo_values", [])]
            for by_fold in self.by_seed()
        ]


def privileged(context: ExperimentContext) -> list[PlannedTable]:
    """Plans Table 2: a baseline, and each variant whose privileged data the records have.

    The baseline, "Whole image", is the same network with one region. In every row the loss stream
    takes the same steps, on the same batches.
    """
    # Regions gain from a larger photo, but a whole one is best seen at the backbone's own size.
    whole_size = min(context.start.image_size, spec_for(context.start.backbone).paper_size)
    variants = _VARIANTS | {_WHOLE_IMAGE: _VARIANTS[_WHOLE_IMAGE] | {"image_size": whole_size}}
    cells = {}
    for name, changes in variants.items():
        configs = context.configs(**changes)
        with_equal_turns = [replace(one, takes_turns_alone=not one.uses_slack) for one in configs]
        cells[name] = MimlCell(context, name, with_equal_turns)

    entries = [context.records.entries[bag] for bag in context.records.labelled("train")]
    obstacles = {
        "none": "",
        "boxes": "" if any(entry.has_boxes for entry in entries) else "the records have no boxes",
        "captions": "" if any(e.has_captions for e in entries) else "the records have no captions",
    }
    claims = []
    for statement, ours, theirs in _CLAIMS:
        paper = _PAPER_VOC_2007 if ours in _PAPER_VOC_2007 else _PAPER_COCO
        paper_gain = paper[ours] - paper[theirs] if ours in paper else None
        obstacle = obstacles[cells[ours].configs[0].privileged]
        sides = cells[ours].credits, cells[theirs].credits
        claims.append(Claim(statement, *sides, paper_gain, obstacle))
    trained = [cell for cell in cells.values() if not obstacles[cell.configs[0].privileged]]

    paper_cells = {(name, _COLUMN): figure for name, figure in _PAPER_VOC_2007.items()}
    on_coco = ", ".join(f"{name} {figure}" for name, figure in _PAPER_COCO.items())
    notes = [
        f"The whole image is seen at {whole_size} px.",
        f"On MS COCO, which has captions, the paper has {on_coco}.",
        _OTHER_METHODS_NOTE,
    ]
    title = "Table 2: privileged data (the paper's is VOC 2007)"
    table = Table("privileged", title, paper_cells, notes, claims=claims)

    def fill_in() -> None:
        for cell in trained:
            cell.add_to(table, cell.name, _COLUMN)
            if cell.configs[0].uses_slack and context.options.slack_lambda is None:
                lambdas = [result["lambda"] for by_fold in cell.by_seed() for result in by_fold]
                chosen = ", ".join(f"{value:g}" for value in lambdas)
                table.notes.append(f"Validation chose lambda {chosen} for {cell.name}.")

    return [PlannedTable(table, [job for cell in trained for job in cell.jobs()], fill_in)]


def depth(context: ExperimentContext) -> list[PlannedTable]:
    """Plans Figure 4: up to three pairs of layers, by each loss, with dropout and without."""
    cells = {}
    for pairs, loss, dropout in product(range(4), ("square", "ranking"), (0.0, 0.5)):
        row = "1 pair" if pairs == 1 else f"{pairs} pairs"
        column = f"{loss.title()}, {'dropout' if dropout else 'no dropout'}"
        # With no layer pair there is nothing to drop, so two columns share their trials.
        changes = {"layer_pairs": pairs, "loss": loss, "dropout": dropout if pairs else 0.0}
        configs = context.configs(**changes, **_NO_PRIVILEGED_DATA)
        cells[row, column] = MimlCell(context, f"{row}, {column.lower()}", configs)
    square = "Square, no dropout"
    rivals = {
        "One pair beats none": ("0 pairs", square),
        "One pair beats two": ("2 pairs", square),
        "The square loss beats the ranking loss": ("1 pair", "Ranking, no dropout"),
    }
    papers_choice = cells["1 pair", square]
    claims = [
        Claim(text, papers_choice.credits, cells[key].credits) for text, key in rivals.items()
    ]
    title = "Figure 4: test mAP by layer pairs, loss and dropout"
    table = Table("depth", title, rows_are_ordered=True, claims=claims)

    def fill_in() -> None:
        for (row, column), cell in cells.items():
            cell.add_to(table, row, column)

    return [PlannedTable(table, [job for cell in cells.values() for job in cell.jobs()], fill_in)]


def _result(context: ExperimentContext, config: MimlConfig) -> _Result:
    """Returns the config's result, which is trained and tested unless the folder has it."""
    compute = partial(_train_and_test, context, config)
    return context.compute_once(context.trial_name(config), compute)


def _train_and_test(context: ExperimentContext, config: MimlConfig) -> _Result:
    """Trains the config, and returns its result on the test bags."""
    config = replace(config, keep_best=not config.ends_on_all_bags)
    if config.uses_slack:
        config = replace(config, slack_lambda=_chosen_lambda(context, config))
    fold = context.split
    if config.ends_on_all_bags:
        fold = (context.records.labelled("train", "validation"), np.zeros(0, int))
    trial = _trained(context, config, fold)

    test_bags = context.records.labelled("test")
    scores = context.runner.scorer(trial)(test_bags)
    truth = context.runner.task.truth(context.records, test_bags)
    pseudo_values = mean_ap_pseudo_values(truth, scores, context.records.group_numbers[test_bags])
    history = context.runner.history(trial)
    return {
        "mean_ap": 100 * float(pseudo_values.mean()),
        "pseudo_values": pseudo_values.tolist(),
        "lambda": config.slack_lambda,
        "phases": {name: progress.epochs[-1] for name, progress in history.items()},
    }


def _chosen_lambda(context: ExperimentContext, config: MimlConfig) -> float:
    """Returns the config's weight of the slack loss, or without one, the best on validation."""
    if config.slack_lambda or context.options.slack_lambda is not None:
        return config.slack_lambda
    task = context.runner.task
    truth = task.truth(context.records, context.records.labelled("validation"))

    def validation_score(slack_lambda: float) -> float:
        trial = _trained(context, replace(config, slack_lambda=slack_lambda), context.split)
        return task.figures(trial.out_of_fold.scores, truth, subsets={})["score"]

    return max(SLACK_LAMBDAS, key=validation_score)


def _trained(context: ExperimentContext, config: MimlConfig, fold: Fold) -> TrialResult:
    """Returns the config's trial. Configs that differ only in their later turns share the rest."""
    _, held_out = fold
    suffix = "" if len(held_out) else "-all"
    before_turns = replace(config, takes_turns_alone=False, **_UNUSED_WITHOUT_SLACK)
    if config.uses_slack:
        before_turns = replace(before_turns, privileged="none")
    first = context.runner.run(context.trial_name(before_turns) + suffix, before_turns, fold)
    if not (config.uses_slack or config.takes_turns_alone):
        return first
    return context.runner.run(context.trial_name(config) + suffix, config, fold, first.name)


def mean_ap_pseudo_values(truth: Truth, scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns a number for each block of whole groups. Their mean is the mean average precision.

    That is no mean over bags, so these are the jackknife's stand-ins: their spread gives its
    standard error, and their differences that of a gap between two models.
    """

    def mean_ap(rows: np.ndarray | slice) -> float:
        precisions = average_precisions(truth.targets[rows], truth.known[rows], scores[rows])
        return float(np.nanmean(precisions))

    blocks = np.unique(groups, return_inverse=True)[1] % _JACKKNIFE_BLOCKS
    of_all = mean_ap(slice(None))
    if not blocks.any():
        return np.array([of_all])
    without_each = np.array([mean_ap(blocks != block) for block in np.unique(blocks)])
    return of_all + (len(without_each) - 1) * (without_each.mean() - without_each)
