"""Tables 1 to 5 and Figure 3 of the nested paper. Its "Case 1" and "Case 2" are two data sets.

A slot is open if its sub-bag has photos, but too few to reach it. "Whole rounds" copy each photo
equally often: 2 photos in 5 slots make two rounds, and leave one slot open.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nested_mil_tf.experiments.context import ExperimentContext
from nested_mil_tf.experiments.nested_accuracies import (
    FIRST_STAGE,
    LAST_STAGE,
    PRETRAINING,
    STAGES,
    accuracies,
    individual_nets,
    relevance,
)
from nested_mil_tf.experiments.table import Cell, Table, paired_gap
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.neutral import neutral_fill_for
from nested_mil_tf.train_loop.feeds import make_feed
from tf_records.bag import SPLITS
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import EMPTY, OPEN, Sampling, epoch_plans

Columns = Mapping[str, Mapping[str, Any]]
"""By a column's name, its changes to the starting config."""

_OPTIMIZATION = {"fill": "optimization"}
_FILL_COLUMNS: Columns = {
    "Individual nets": {"towers": "individual"},
    "Reproduction": {"fill": "reproduction"},
    "Random fill": {"fill": "random"},
    "Optimization": _OPTIMIZATION,
    "Shared sub-bags": {**_OPTIMIZATION, "towers": "shared"},
    "Masked (ours)": {"fill": "masked"},
}

# The paper's accuracies in Case 1, at each of the `STAGES`.
_PAPER_FILLS = {
    "Reproduction": (68.4, 72.2, 75.0, 75.6),
    "Random fill": (68.5, 72.3, 75.1, 75.7),
    "Optimization": (68.8, 72.5, 75.3, 75.9),
    "Shared sub-bags": (67.9, 71.5, 73.3, 74.1),
}
_PAPER_INDIVIDUAL_NETS = 67.5
# Those on ShapeNet, by the photos that are dropped. Two are illegible in our copy of the paper.
_PAPER_DROPPING = {
    "random": {"Reproduction": 91.8, "Shared sub-bags": 90.9, "Individual nets": 90.2},
    "most relevant": {"Reproduction": 84.6, "Optimization": 84.5, "Shared sub-bags": 83.4},
    "least relevant": {
        "Reproduction": 87.5,
        "Optimization": 87.4,
        "Shared sub-bags": 86.8,
        "Individual nets": 85.3,
    },
}
# Those in Case 2: on complete bags after phase 1, and then on all bags at each of the `STAGES`.
_PAPER_POOLING = {"Max": (84.1, 63.7, 68.0, 68.3, 68.3), "Average": (84.5, 64.2, 68.4, 68.6, 68.7)}
# Those in Case 1, by the number of slots.
_PAPER_SLOTS = {2: 75.7, 3: 75.9, 4: 75.9}

_MOST_PHOTOS_DROPPED_A_BAG = 4
_MOST_PHOTOS_KEPT_A_VIEW = 5
_BAGS_TO_SOLVE_FOR = 32
_SOLVER_STEPS_SHOWN = (0, 5, 10, 25, 50, 75, 100)
_RESIDUAL_PERCENTILES = {"Median": 50, "Best tenth": 10, "Worst tenth": 90}


def fills(context: ExperimentContext) -> Iterator[Table]:
    """Yields Tables 1 and 2 as one: the accuracy at each stage, by how open slots are filled."""
    columns = dict(_FILL_COLUMNS)
    sampling = Sampling(context.start.slots, whole_rounds=False)
    if not sampling.left_over(context.records.counts).any():
        # With no slot to fill, these would be the same as "Optimization".
        del columns["Reproduction"], columns["Random fill"], columns["Masked (ours)"]
    if not context.start.fine_tune:
        # Frozen towers are the same whether they are shared or not.
        del columns["Shared sub-bags"]
    paper = _paper_cells(STAGES, _PAPER_FILLS)
    paper[PRETRAINING, "Individual nets"] = _PAPER_INDIVIDUAL_NETS
    title = "Tables 1 and 2: test accuracy by fill (the paper's is Case 1)"
    table = Table("fills", title, paper, [_open_slots_note(context)], rows_are_ordered=True)
    _add_stages(table, context, columns)
    if note := _gaps_note(context, columns):
        table.notes.append(note)
    yield table


def fills_uneven(context: ExperimentContext) -> Iterator[Table]:
    """Yields the table of fills for a copy of the records with 1 to 5 photos of each view."""
    records = context.records

    def kept_rows() -> Iterator[int]:
        random = np.random.default_rng(context.start.seed)
        for first_row, count in zip(records.first_rows.flat, records.counts.flat, strict=True):
            shuffled_rows = first_row + random.permutation(count)
            yield from shuffled_rows[: random.integers(1, _MOST_PHOTOS_KEPT_A_VIEW + 1)]

    for table in fills(context.with_fewer_photos("uneven", kept_rows)):
        title = f"{table.title}, with 1 to 5 photos a sub-bag"
        yield replace(table, name="fills_uneven", title=title)


def dropping(context: ExperimentContext) -> Iterator[Table]:
    """Yields Table 3: the accuracy without random, the most or the least relevant photos."""
    # Whole rounds of copies would fill the paper's two slots exactly, and leave nothing to solve.
    columns: Columns = {
        "Reproduction": _FILL_COLUMNS["Reproduction"],
        "Optimization": {**_FILL_COLUMNS["Optimization"], "whole_rounds": False},
        "Shared sub-bags": {**_FILL_COLUMNS["Shared sub-bags"], "whole_rounds": False},
        "Individual nets": _FILL_COLUMNS["Individual nets"],
    }
    paper = {}
    for dropped, figures in _PAPER_DROPPING.items():
        for column, figure in figures.items():
            stage = PRETRAINING if column == "Individual nets" else LAST_STAGE
            paper[f"{dropped}: {stage}", column] = figure
    table = Table("dropping", "Table 3: test accuracy with 0 to 4 photos a bag dropped", paper)
    for dropped in _PAPER_DROPPING:
        kept_rows = partial(_rows_after_dropping, context, dropped)
        thinned = context.with_fewer_photos(dropped.replace(" ", "_"), kept_rows)
        complete_share = (thinned.records.counts > 0).all(axis=1).mean()
        table.notes.append(f"Complete bags, {dropped}: {complete_share:.0%}.")
        _add_stages(table, thinned, columns, row_prefix=f"{dropped}: ")
    yield table


def pooling(context: ExperimentContext) -> Iterator[Table]:
    """Yields Table 4: max pooling against average pooling."""
    columns: Columns = {"Max": {"pooling": "max", "fill": "random"}, "Average": _OPTIMIZATION}
    complete_row = "Phase 1, complete bags"
    paper = _paper_cells([complete_row, *STAGES], _PAPER_POOLING)
    title = "Table 4: test accuracy by pooling (the paper's is Case 2)"
    table = Table("pooling", title, paper, rows_are_ordered=True)
    for column, changes in columns.items():
        for config in context.configs(**changes):
            table.add(complete_row, column, accuracies(context, config)[FIRST_STAGE].of_complete)
    _add_stages(table, context, columns)
    yield table


def slots(context: ExperimentContext) -> Iterator[Table]:
    """Yields Table 5's halves: the accuracy by the number of slots, and its fall without a view."""
    views = context.records.schema.sub_bags
    paper = {(f"{count} slots", "Accuracy"): figure for count, figure in _PAPER_SLOTS.items()}
    title = "Table 5a: test accuracy by slots (the paper's is Case 1)"
    table = Table("slots", title, paper, rows_are_ordered=True)
    for count in _PAPER_SLOTS:
        for config in context.configs(slots=[count] * len(views), **_OPTIMIZATION):
            table.add(f"{count} slots", "Accuracy", accuracies(context, config)[LAST_STAGE].of_all)
    yield table

    title = "Table 5b: points that complete bags lose without a sub-bag"
    note = "On ShapeNet the paper's three sub-bags lose 4.9, 9.2 and 2.5."
    table = Table("hiding", title, notes=[note])
    for config in context.configs(**_OPTIMIZATION):
        final = accuracies(context, config)[LAST_STAGE]
        for view, without_it in zip(views, final.with_view_hidden, strict=True):
            table.add(view, "Drop", final.of_complete - without_it)
    yield table


def solver(context: ExperimentContext) -> Iterator[Table]:
    """Yields Figure 3: how a neutral instance's embedding nears its target, step by step."""
    title = "Figure 3: the neutral instances' residual, in percent of the target's length"
    table = Table("solver", title, rows_are_ordered=True)
    for config in context.configs():
        solve = partial(_residual_curves, context, config)
        curves = np.array(context.compute_once(f"solver-seed{config.seed}", solve))
        for step in _SOLVER_STEPS_SHOWN:
            for column, percentile in _RESIDUAL_PERCENTILES.items():
                table.add(f"step {step}", column, 100 * np.percentile(curves[:, step], percentile))
    yield table


def _paper_cells(rows: Sequence[str], columns: Mapping[str, Sequence[float]]) -> dict[Cell, float]:
    """Returns the paper's figures by cell, from each column's figure for each of the rows."""
    cells = {}
    for column, figures in columns.items():
        for row, figure in zip(rows, figures, strict=True):
            cells[row, column] = figure
    return cells


def _add_stages(
    table: Table, context: ExperimentContext, columns: Columns, row_prefix: str = ""
) -> None:
    """Adds each column's accuracy on all test bags to the table, with a row for each stage."""
    for column, changes in columns.items():
        for config in context.configs(**changes):
            for stage, accuracy in accuracies(context, config).items():
                table.add(row_prefix + stage, column, accuracy.of_all)


def _open_slots_note(context: ExperimentContext) -> str:
    """Returns a sentence on how many training sub-bags have slots to fill."""
    counts = context.records.counts[context.records.labelled("train")]
    slots = context.start.slots

    def share_with_open_slots(whole_rounds: bool) -> float:
        return Sampling(slots, whole_rounds=whole_rounds).left_over(counts)[counts > 0].mean()

    return (
        f"With {','.join(map(str, slots))} slots, {share_with_open_slots(whole_rounds=False):.0%} "
        "of the training sub-bags are short of photos, and "
        f"{share_with_open_slots(whole_rounds=True):.0%} still have open slots after whole rounds."
    )


def _gaps_note(context: ExperimentContext, columns: Columns) -> str | None:
    """Returns a sentence on how far "Optimization" leads each other column, and its own phase 1.

    A lead is measured bag by bag, so a rival is left out if a stored result does not say which
    bags were right. Returns None if that leaves no rival.
    """

    def right_by_seed(column: str, stage: str) -> list[list[bool]]:
        """Returns each seed's `Accuracy.is_right`, or an empty list where that is not stored."""
        by_seed = [accuracies(context, config) for config in context.configs(**columns[column])]
        return [by_stage[stage].is_right if stage in by_stage else [] for by_stage in by_seed]

    rivals = {column: right_by_seed(column, LAST_STAGE) for column in columns}
    ours = rivals.pop("Optimization")
    rivals["Individual nets after pretraining"] = right_by_seed("Individual nets", PRETRAINING)
    rivals["its own Phase 1"] = right_by_seed("Optimization", FIRST_STAGE)
    gaps = []
    for name, theirs in rivals.items():
        every_seed_has_answers = all(ours) and all(theirs)
        if every_seed_has_answers:
            gap = paired_gap(ours, theirs)
            gaps.append(f"{name} {gap.gain:+.1f} ± {gap.half_width:.1f}")
    if not gaps:
        return None
    return f"The lead of Optimization after FC2, with 95% intervals, over: {'; '.join(gaps)}."


def _rows_after_dropping(context: ExperimentContext, dropped: str) -> Iterator[int]:
    """Yields the rows of the photos that stay when each bag loses up to four, but never all.

    `dropped` says which go first: "random", "most relevant" or "least relevant".
    """
    records = context.records
    random = np.random.default_rng(context.start.seed)
    # Photos with the lowest scores are dropped first. Random scores are drawn even where they are
    # then replaced, so that the counts drawn below are the same for every value of `dropped`.
    keep_scores = random.random(records.row_count)
    if dropped == "most relevant":
        keep_scores = -relevance(context)
    elif dropped == "least relevant":
        keep_scores = relevance(context)
    for bag in records.labelled(*SPLITS):
        rows = records.rows(np.array([bag]))
        count = min(random.integers(_MOST_PHOTOS_DROPPED_A_BAG + 1), len(rows) - 1)
        yield from rows[np.argsort(keep_scores[rows])[count:]]


def _residual_curves(context: ExperimentContext, config: NestedConfig) -> list[list[float]]:
    """Returns [solves, steps]: the residuals of neutral instances for the pretrained towers.

    Each sub-bag with two photos or more keeps two, and gets a third slot to solve for.
    """
    records = context.records
    train_bags = records.labelled("train")
    member = individual_nets(context, config)
    assert isinstance(member.network, NestedNetwork)
    fill = neutral_fill_for(member.network, member.encoder, stops_early=False)
    sampling = replace(config.sampling(), slots=[3] * len(config.slots), fill="masked")
    random = np.random.default_rng(config.seed)
    bags = train_bags[:_BAGS_TO_SOLVE_FOR]
    plans = epoch_plans(records, bags, sampling, _BAGS_TO_SOLVE_FOR, random)
    # The "masked" fill opens no slot, so the third is opened here, in place of any third photo.
    for plan in plans:
        has_second_photo = plan.slots[..., 1] >= 0
        plan.slots[..., 2] = np.where(has_second_photo, OPEN, EMPTY)
    photos = member.encoder.raw(records, records.rows(train_bags))
    filled_feed = fill.feed(make_feed(records, context.runner.task, photos))
    for _ in filled_feed(plans):
        pass  # Filling a batch runs the solver, which logs its residuals.
    curves = fill.take_log().curves
    if not curves:
        raise InputError(
            f"{records.folder} has no sub-bag with two photos to solve for. Give other --records."
        )
    return [curve.tolist() for curve in curves]
