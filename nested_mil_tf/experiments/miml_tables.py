"""MIML-FCN+'s Table 2 and Figure 4."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nested_mil_tf.config import ModelConfig
from nested_mil_tf.experiments.bench import Bench
from nested_mil_tf.experiments.table import Table
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.options import TrainOptions
from nested_mil_tf.tasks.label_metrics import average_precisions
from nested_mil_tf.trials.privileged import slack_lambdas, with_slack
from nested_mil_tf.trials.search import Search

_PLAIN = {"privileged": "none", "privileged_method": "slack", "pool_filters": False}
_GRAPH = {"neighbours": 5}
# Each row's changes, and its mAP in the paper on MS COCO, the one set that has them all.
_ROWS: dict[str, tuple[dict[str, Any], float | None]] = {
    "MIML-FCN": (_PLAIN, 63.5),
    "G-MIML-FCN": (_PLAIN | _GRAPH, None),
    "MIML-FCN+BB": ({"privileged": "boxes"}, 65.6),
    "G-MIML-FCN+BB": ({"privileged": "boxes", **_GRAPH}, 66.2),
    "MIML-FCN+CP": ({"privileged": "captions"}, 64.6),
    "G-MIML-FCN+CP": ({"privileged": "captions", **_GRAPH}, 65.4),
    "Boxes as direct targets (ours)": (
        {"privileged": "boxes", "privileged_method": "direct"},
        None,
    ),
}
_COLUMN = "Test mAP"
_THIRD_PARTIES = (
    "The paper's other methods are quoted, not run; on MS COCO: miFV 62.5, MIMLfast 61.5, WSDDN "
    "63.1, VeryDeep 62.6, MVMI 63.7."
)


def privileged(bench: Bench) -> Iterator[Table]:
    paper = {(row, _COLUMN): figure for row, (_, figure) in _ROWS.items() if figure}
    table = Table(
        "privileged", "Table 2: privileged data (the paper's is MS COCO)", paper, [_THIRD_PARTIES]
    )
    entries = [bench.records.entries[bag] for bag in bench.split[0]]
    available = {"none"} | {
        kind for kind in ("boxes", "captions") if any(getattr(e, f"has_{kind}") for e in entries)
    }
    for config in bench.configs(privileged_method="slack"):
        whole = config.for_method(NestedConfig, unit_length=not config.paper_schedule)
        table.add("Whole image", _COLUMN, _result(bench, whole)["mean_ap"])
    for row, (changes, _) in _ROWS.items():
        if changes["privileged"] in available:
            results = [_result(bench, config) for config in bench.configs(**changes)]
            for result in results:
                table.add(row, _COLUMN, result["mean_ap"])
            if results[0]["lambda"]:
                chosen = ", ".join(f"{result['lambda']:g}" for result in results)
                table.notes.append(f"Validation chose lambda {chosen} for {row}.")
    yield table


def depth(bench: Bench) -> Iterator[Table]:
    table = Table(
        "depth", "Figure 4: test mAP by layer pairs, loss and dropout", rows_are_ordered=True
    )
    for pairs in range(4):
        for loss in ("square", "ranking"):
            for dropout in (0.0, 0.5):
                # With no layer pair there is nothing to drop.
                changes = {"layer_pairs": pairs, "loss": loss, "dropout": dropout * bool(pairs)}
                for config in bench.configs(**changes, **_PLAIN):
                    column = f"{loss.title()}, {'dropout' if dropout else 'no dropout'}"
                    row = f"{pairs} pair{'s' * (pairs != 1)}"
                    table.add(row, column, _result(bench, config)["mean_ap"])
    yield table


def _result(bench: Bench, config: ModelConfig) -> dict[str, float]:
    return bench.remembered(bench.trial_name(config), partial(_trained_and_tested, bench, config))


def _trained_and_tested(bench: Bench, config: ModelConfig) -> dict[str, float]:
    """The slack stream's trials are numbered after the plain one that they start from."""
    records, test = bench.records, bench.records.labelled("test")
    config = replace(config, keep_best=not config.ends_on_all_bags)
    first = replace(config, privileged="none") if config.uses_slack else config
    prefix = f"{bench.trial_name(first)}/"
    search = Search(bench.runner, prefix, [bench.split], announce=False)
    best = search.attempt("first", first)
    if config.uses_slack:
        search.prefix += f"{config.privileged}-"
        asked: dict[str, Any] = {"privileged": config.privileged, "privileged_method": "slack"}
        options = TrainOptions(**bench.options.given() | asked)
        best = with_slack(search, best, config, options, slack_lambdas(config, options))
    best = search.refitted(best) if config.ends_on_all_bags else best
    scores = bench.runner.scorer(best.leading.served)(test)
    precisions = average_precisions(*bench.runner.task.truth(records, test), scores)
    return {"mean_ap": 100 * float(np.nanmean(precisions)), "lambda": best.config.slack_lambda}
