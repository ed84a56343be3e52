"""`experiment`: makes the papers' tables in one folder, where they share trials and can resume."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import mean

from nested_mil_tf.experiments import miml_tables, nested_tables
from nested_mil_tf.experiments.context import ExperimentContext, Job, PlannedTable
from nested_mil_tf.options import RecipeName, TrainOptions
from nested_mil_tf.runs.run_folder import RunFolder
from nested_mil_tf.runs.run_settings import TargetRequest
from nested_mil_tf.train_loop.placement import make_placement
from nested_mil_tf.training.target_setup import resolve, without_ignored_columns
from tf_records.errors import InputError
from tf_records.progress import part_of
from tf_records.records import Records

_log = logging.getLogger(__name__)

# By the value of --name, the function that plans its tables.
_NESTED_EXPERIMENTS = {
    "fills": nested_tables.fills,
    "fills_uneven": nested_tables.fills_uneven,
    "dropping": nested_tables.dropping,
    "pooling": nested_tables.pooling,
    "slots": nested_tables.slots,
    "solver": nested_tables.solver,
}
_MIML_EXPERIMENTS = {"privileged": miml_tables.privileged, "depth": miml_tables.depth}
# Each table chooses these for the configs that it compares, so the user may not give them.
_FLAGS_SET_BY_CELLS = (
    "fill",
    "whole_rounds",
    "towers",
    "pooling",
    "neighbours",
    "privileged",
    "privileged_method",
    "plan",
)
# A quicker job found its results in the folder, and says nothing of the pace.
_MOST_SECONDS_TO_READ_RESULTS = 1


def run_experiment(
    name: str, records: Records, out: RunFolder, options: TrainOptions, seeds: int
) -> str:
    """Writes the experiment's tables into `out`, and returns them as Markdown.

    Each cell of a table is trained `seeds` times, each with another seed, on the first target.
    With --folds that is done on each fold.
    """
    records = without_ignored_columns(records, options).by_target[0]
    _check_suits(name, records, options, seeds)
    is_miml = name in _MIML_EXPERIMENTS
    # Never `auto`, since a table compares fixed configs. The nested tables report on the paper's
    # phases, so they always take its recipe.
    recipe: RecipeName = "quick" if is_miml and options.recipe == "quick" else "paper"
    options = replace(options, recipe=recipe, model="miml" if is_miml else "nested")
    placement = make_placement(options.placement, options.devices)
    if placement.workers > 1:
        raise InputError("`experiment` runs on one machine. Unset TF_CONFIG.")
    plan_tables = (_NESTED_EXPERIMENTS | _MIML_EXPERIMENTS)[name]
    texts = []
    request = TargetRequest(options, partial(resolve, records, options))
    with out.claim(records, [request], deals_folds=False):
        (folder,) = out.targets
        # Boxes and captions are used by default, but here only by the cells that ask for them.
        start = replace(folder.setup.config, privileged="none")
        options = folder.first_options(options)
        context = ExperimentContext(records, out.path, start, options, seeds, placement)
        planned = plan_tables(context)
        jobs = [job for one in planned for job in one.jobs]
        _announce(planned, jobs, context)
        _run_jobs(jobs)
        for table, _, fill_in in planned:
            fill_in()
            table.notes.insert(0, context.describe())
            table.write(out.path)
            texts.append(table.markdown())
            _log.info("Wrote %s.md, .csv and .png", out.file(table.name))
    return "\n".join(texts)


def _announce(
    planned: Sequence[PlannedTable], jobs: Sequence[Job], context: ExperimentContext
) -> None:
    """Logs what will be trained, and warns of each claim that this can't test."""
    _log.info("%s", context.describe())
    _log.info("The plan has %d trainings. Any that %s has are skipped.", len(jobs), context.folder)
    for number, job in enumerate(jobs, 1):
        _log.info("%3d. %s", number, job.title)
    for table, _, _ in planned:
        for claim in table.claims:
            if claim.obstacle:
                _log.warning('"%s" can\'t be tested: %s.', claim.statement, claim.obstacle)


def _run_jobs(jobs: Sequence[Job]) -> None:
    """Runs the jobs in order, and has their progress show the time left for all."""
    durations: list[float] = []
    for done, job in enumerate(jobs):
        step = f"training {done + 1} of {len(jobs)}"
        began = time.monotonic()
        expected_end = began + mean(durations) * (len(jobs) - done) if durations else None
        _log.info("%s: %s", step.capitalize(), job.title)
        with part_of(step=step, expected_end=expected_end):
            job.run()
        seconds = time.monotonic() - began
        if seconds > _MOST_SECONDS_TO_READ_RESULTS:
            durations.append(seconds)


def _check_suits(name: str, records: Records, options: TrainOptions, seeds: int) -> None:
    """Refuses flags and records with which the experiment can't be run."""
    schema = records.schema
    for flag in _FLAGS_SET_BY_CELLS:
        if flag in options.given():
            raise InputError(f"--{flag} is set by the experiment's own cells. Remove it.")
    if schema.columns:
        raise InputError(f"The papers' tables use no columns. Make {records.folder} without them.")
    if seeds < 1:
        raise InputError(f"--seeds={seeds} would run nothing. Give 1 or more.")
    if not (options.folds or len(records.labelled("test"))):
        raise InputError(f"{records.folder} has no labelled test bags. Give --folds.")
    if name != "depth" and not records.holds_photos:
        raise InputError(
            f"--name={name} needs photos, and {records.folder} holds vectors. Try --name=depth."
        )
    suits_the_nested_paper = schema.target.task == "one_label" and len(schema.sub_bags) > 1
    if name in _NESTED_EXPERIMENTS and not suits_the_nested_paper:
        raise InputError(
            f"--name={name} needs several sub-bags and one label a bag, which {records.folder} "
            "does not have. Give records of a manifest with a sub_bag column."
        )
