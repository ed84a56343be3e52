"""Table 2 and Figure 4 of the MIML-FCN+ paper."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.experiments.context import ExperimentContext
from nested_mil_tf.experiments.table import Table
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.tasks.label_metrics import average_precisions
from nested_mil_tf.trials.privileged import slack_lambdas, try_slack_stream
from nested_mil_tf.trials.search import Search


class _Variant(NamedTuple):
    """A row of Table 2. In its name, G- is the neighbour graph, +BB boxes, and +CP captions."""

    name: str
    changes: dict[str, Any]
    paper_mean_ap: float | None = None
    """The paper's figure on MS COCO, the one data set for which it has every variant."""


class _Result(NamedTuple):
    """How one trained config did on the test cases."""

    mean_ap: float
    """The mean average precision, in percent."""
    slack_lambda: float
    """The weight that validation chose for the slack loss, or 0 without one."""


_NO_PRIVILEGED_DATA = {"privileged": "none", "privileged_method": "slack", "pool_filters": False}
_NEIGHBOUR_GRAPH = {"neighbours": 5}
_VARIANTS = (
    _Variant("MIML-FCN", _NO_PRIVILEGED_DATA, 63.5),
    _Variant("G-MIML-FCN", _NO_PRIVILEGED_DATA | _NEIGHBOUR_GRAPH),
    _Variant("MIML-FCN+BB", {"privileged": "boxes"}, 65.6),
    _Variant("G-MIML-FCN+BB", {"privileged": "boxes", **_NEIGHBOUR_GRAPH}, 66.2),
    _Variant("MIML-FCN+CP", {"privileged": "captions"}, 64.6),
    _Variant("G-MIML-FCN+CP", {"privileged": "captions", **_NEIGHBOUR_GRAPH}, 65.4),
    _Variant(
        "Boxes as direct targets (ours)", {"privileged": "boxes", "privileged_method": "direct"}
    ),
)
_COLUMN = "Test mAP"
_OTHER_METHODS_NOTE = (
    "The paper's other methods are quoted, not run; on MS COCO: miFV 62.5, MIMLfast 61.5, WSDDN "
    "63.1, VeryDeep 62.6, MVMI 63.7."
)


def privileged(context: ExperimentContext) -> Iterator[Table]:
    """Yields Table 2: a baseline, and each variant whose privileged data the records have.

    The baseline, "Whole image", is the nested network, which sees whole photos and no regions.
    """
    paper = {(row.name, _COLUMN): row.paper_mean_ap for row in _VARIANTS if row.paper_mean_ap}
    title = "Table 2: privileged data (the paper's is MS COCO)"
    table = Table("privileged", title, paper, notes=[_OTHER_METHODS_NOTE])
    for config in context.configs(privileged_method="slack"):
        whole_image = config.for_method(NestedConfig, unit_length=not config.paper_schedule)
        table.add("Whole image", _COLUMN, _result(context, whole_image).mean_ap)

    entries = [context.records.entries[bag] for bag in context.records.labelled("train")]
    is_available = {
        "none": True,
        "boxes": any(entry.has_boxes for entry in entries),
        "captions": any(entry.has_captions for entry in entries),
    }
    for variant in _VARIANTS:
        if not is_available[variant.changes["privileged"]]:
            continue
        results = [_result(context, config) for config in context.configs(**variant.changes)]
        for result in results:
            table.add(variant.name, _COLUMN, result.mean_ap)
        if results[0].slack_lambda:
            chosen = ", ".join(f"{result.slack_lambda:g}" for result in results)
            table.notes.append(f"Validation chose lambda {chosen} for {variant.name}.")
    yield table


def depth(context: ExperimentContext) -> Iterator[Table]:
    """Yields Figure 4: up to three pairs of layers, by each loss, with dropout and without."""
    title = "Figure 4: test mAP by layer pairs, loss and dropout"
    table = Table("depth", title, rows_are_ordered=True)
    for pairs, loss, dropout in product(range(4), ("square", "ranking"), (0.0, 0.5)):
        row = "1 pair" if pairs == 1 else f"{pairs} pairs"
        column = f"{loss.title()}, {'dropout' if dropout else 'no dropout'}"
        # With no layer pair there is nothing to drop, so two columns share their trials.
        changes = {"layer_pairs": pairs, "loss": loss, "dropout": dropout if pairs else 0.0}
        for config in context.configs(**changes, **_NO_PRIVILEGED_DATA):
            table.add(row, column, _result(context, config).mean_ap)
    yield table


def _result(context: ExperimentContext, config: ModelConfig) -> _Result:
    """Returns the config's result, which is trained and tested unless the folder has it."""
    compute = partial(_train_and_test, context, config)
    stored = context.compute_once(context.trial_name(config), compute)
    return _Result(stored["mean_ap"], stored["lambda"])


def _train_and_test(context: ExperimentContext, config: ModelConfig) -> dict[str, float]:
    """Trains the config, and returns its `_Result` as it is stored.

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
    precisions = average_precisions(truth.targets, truth.known, scores)
    return {"mean_ap": 100 * float(np.nanmean(precisions)), "lambda": best.config.slack_lambda}
