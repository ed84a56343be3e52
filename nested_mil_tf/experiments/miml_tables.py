"""Table 2 and Figure 4 of the MIML-FCN+ paper."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.calibration.calibration_set import Truth
from nested_mil_tf.config import ModelConfig
from nested_mil_tf.experiments.claims import Claim, Credits
from nested_mil_tf.experiments.context import ExperimentContext, Job, PlannedTable
from nested_mil_tf.experiments.table import Table
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.tasks.label_metrics import average_precisions
from nested_mil_tf.trials.privileged import slack_lambdas, try_slack_stream
from nested_mil_tf.trials.search import Search

_NO_PRIVILEGED_DATA = {"privileged": "none", "privileged_method": "slack", "pool_filters": False}
_NEIGHBOUR_GRAPH = {"neighbours": 5}
_WHOLE_IMAGE = "Whole image"
_DIRECT = "Boxes as direct targets (ours)"
# The rows of Table 2. In a name, G- is the neighbour graph, +BB boxes, and +CP captions.
_VARIANTS: dict[str, dict[str, Any]] = {
    "MIML-FCN": _NO_PRIVILEGED_DATA,
    "G-MIML-FCN": _NO_PRIVILEGED_DATA | _NEIGHBOUR_GRAPH,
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
"""One test as it is stored: "mean_ap" in percent, its "pseudo_values", and the "lambda" that
validation chose for the slack loss, or 0 without one."""


class _Cell(NamedTuple):
    """One figure of a table: a config, with each of its seeds."""

    context: ExperimentContext
    name: str
    configs: Sequence[ModelConfig]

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

    The baseline, "Whole image", is the nested network, which sees whole photos and no regions.
    """
    whole_image = [
        config.for_method(NestedConfig, unit_length=not config.paper_schedule)
        for config in context.configs(privileged_method="slack")
    ]
    cells = {_WHOLE_IMAGE: _Cell(context, _WHOLE_IMAGE, whole_image)}
    for name, changes in _VARIANTS.items():
        cells[name] = _Cell(context, name, context.configs(**changes))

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
    notes = [f"On MS COCO, which has captions, the paper has {on_coco}.", _OTHER_METHODS_NOTE]
    title = "Table 2: privileged data (the paper's is VOC 2007)"
    table = Table("privileged", title, paper_cells, notes, claims=claims)

    def fill_in() -> None:
        for cell in trained:
            cell.add_to(table, cell.name, _COLUMN)
            lambdas = [result["lambda"] for by_fold in cell.by_seed() for result in by_fold]
            if any(lambdas):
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
        cells[row, column] = _Cell(context, f"{row}, {column.lower()}", configs)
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


def _result(context: ExperimentContext, config: ModelConfig) -> _Result:
    """Returns the config's result, which is trained and tested unless the folder has it."""
    compute = partial(_train_and_test, context, config)
    return context.compute_once(context.trial_name(config), compute)


def _train_and_test(context: ExperimentContext, config: ModelConfig) -> _Result:
    """Trains the config, and returns its result on the test bags.

    A config with a slack stream is first trained without privileged data. One trial for each
    lambda goes on from those weights, under the same folder, and validation chooses among them.
    """
    config = replace(config, keep_best=not config.ends_on_all_bags)
    first_config = replace(config, privileged="none") if config.uses_slack else config
    prefix = f"{context.trial_name(first_config)}/"
    search = Search(context.runner, prefix, [context.split], announce=False)
    best = search.attempt("first", first_config)
    if config.uses_slack:
        search.prefix += f"{config.privileged}-"
        changes: dict[str, Any] = {"privileged": config.privileged, "privileged_method": "slack"}
        options = replace(context.options, **changes)
        best = try_slack_stream(search, best, config, options, slack_lambdas(config, options))
    if config.ends_on_all_bags:
        best = search.refitted(best)

    test_bags = context.records.labelled("test")
    scores = context.runner.scorer(best.leading.served)(test_bags)
    truth = context.runner.task.truth(context.records, test_bags)
    pseudo_values = mean_ap_pseudo_values(truth, scores, context.records.group_numbers[test_bags])
    return {
        "mean_ap": 100 * float(pseudo_values.mean()),
        "pseudo_values": pseudo_values.tolist(),
        "lambda": best.config.slack_lambda,
    }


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
