"""`experiment`: named tables run into one folder, which they resume from and share."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nested_mil_tf.experiments import miml_tables, nested_tables
from nested_mil_tf.experiments.bench import Bench
from nested_mil_tf.options import RecipeName, TrainOptions
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.run_settings import TargetRequest
from nested_mil_tf.train_loop.placement import make_placement
from nested_mil_tf.training.target_setup import resolve, without_ignored_columns
from tf_records.errors import InputError
from tf_records.records import Records

_log = logging.getLogger(__name__)
_TABLES = {
    "fills": nested_tables.fills,
    "fills_uneven": nested_tables.fills_uneven,
    "dropping": nested_tables.dropping,
    "pooling": nested_tables.pooling,
    "slots": nested_tables.slots,
    "solver": nested_tables.solver,
    "privileged": miml_tables.privileged,
    "depth": miml_tables.depth,
}
_MIML_TABLES = ("privileged", "depth")
_SET_BY_CELLS = (
    *("folds", "fill", "whole_rounds", "towers", "pooling", "neighbours", "privileged"),
    *("privileged_method", "plan"),
)


def run_experiment(
    name: str, records: Records, out: RunFolder, options: TrainOptions, seeds: int
) -> str:
    is_miml = name in _MIML_TABLES
    # The nested tables are by the paper's phases; no table searches.
    recipe: RecipeName = "quick" if is_miml and options.recipe == "quick" else "paper"
    records = without_ignored_columns(records, options).by_target[0]
    _check(name, records, options, seeds)
    options = replace(options, recipe=recipe, model="miml" if is_miml else "nested")
    placement = make_placement(options.placement, options.devices)
    if placement.workers > 1:
        raise InputError("`experiment` runs on one machine. Unset TF_CONFIG.")
    with out.claim(records, [TargetRequest(options, partial(resolve, records, options))]):
        (folder,) = out.targets
        start, options = folder.setup.config, folder.first_options(options)
        bench = Bench(
            records, out.path, replace(start, privileged="none"), options, seeds, placement
        )
        texts = []
        for table in _TABLES[name](bench):
            table.notes.insert(0, bench.size())
            table.write(out.path)
            texts.append(table.markdown())
            _log.info("Wrote %s.md, .csv and .png", out.file(table.name))
    return "\n".join(texts)


def _check(name: str, records: Records, options: TrainOptions, seeds: int) -> None:
    data = records.description
    fixed: Sequence[str] = [flag for flag in _SET_BY_CELLS if flag in options.given()]
    if fixed:
        raise InputError(f"--{fixed[0]} is set by the experiment's own cells. Remove it.")
    if data.columns:
        raise InputError(f"The papers' tables use no columns. Make {records.folder} without them.")
    if seeds < 1:
        raise InputError(f"--seeds={seeds} would run nothing. Give 1 or more.")
    if not len(records.labelled("test")):
        raise InputError(f"{records.folder} has no labelled test bags. Give records that have.")
    if name != "depth" and not records.holds_photos:
        raise InputError(
            f"--name={name} needs photos, and {records.folder} holds vectors. Try --name=depth."
        )
    if name not in _MIML_TABLES and (data.task != "one_label" or len(data.sub_bags) < 2):
        raise InputError(
            f"--name={name} needs several sub-bags and one label a bag, which {records.folder} "
            "does not have. Give records of a manifest with a sub_bag column."
        )
