"""Tables 1 to 5 and Figure 3 of the nested paper. Its "Case 1" and "Case 2" are two data sets.

A slot is open if its sub-bag has photos, but too few to reach it. "Whole rounds" copy each photo
equally often: 2 photos in 5 slots make two rounds, and leave one slot open.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from nested_mil_tf.experiments.claims import TIE_POINTS, Claim, Credits
from nested_mil_tf.experiments.context import ExperimentContext, Job, PlannedTable
from nested_mil_tf.experiments.nested_accuracies import (
    FIRST_STAGE,
    LAST_STAGE,
    PRETRAINING,
    STAGES,
    Accuracy,
    accuracies,
    individual_nets,
    relevance,
    results_by_stage,
)
from nested_mil_tf.experiments.table import Cell, Table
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
_PAPER_DROPPING_PHASE_1 = {"random": 90.3, "most relevant": 81.3, "least relevant": 85.1}
# Those in Case 2: on complete bags after phase 1, and then on all bags at each of the `STAGES`.
_PAPER_POOLING = {"Max": (84.1, 63.7, 68.0, 68.3, 68.3), "Average": (84.5, 64.2, 68.4, 68.6, 68.7)}
# Those in Case 1, by the number of slots.
_PAPER_SLOTS = {2: 75.7, 3: 75.9, 4: 75.9}

_MOST_PHOTOS_DROPPED_A_BAG = 4
_MOST_PHOTOS_KEPT_A_VIEW = 5
_BAGS_TO_SOLVE_FOR = 32
_SOLVER_STEPS_SHOWN = (0, 5, 10, 25, 50, 75, 100)
_RESIDUAL_PERCENTILES = {"Median": 50, "Best tenth": 10, "Worst tenth": 90}


class _Column(NamedTuple):
    """One config of a table, with each of its seeds."""

    context: ExperimentContext
    name: str
    changes: Mapping[str, Any]
    dropped: str = ""
    """Which photos are dropped from the records first, if any: a key of `_PAPER_DROPPING`."""

    def jobs(self) -> list[Job]:
        title = f"{self.name}, {self.dropped} photos dropped" if self.dropped else self.name

        def train(fold: ExperimentContext, config: NestedConfig) -> None:
            results_by_stage(_thinned(fold, self.dropped), config)

        return self.context.jobs(title, train, self.context.configs(**self.changes))

    def by_seed(self) -> list[dict[str, Accuracy]]:
        """Returns each seed's accuracy by stage."""
        folds = [_thinned(fold, self.dropped) for fold in self.context.folds]
        return [accuracies(folds, config) for config in self.context.configs(**self.changes)]

    def after(self, stage: str) -> Callable[[], Credits]:
        """Returns what says, once it is trained, which bags each seed got right at that stage."""
        return lambda: [seed[stage].is_right if stage in seed else [] for seed in self.by_seed()]

    @property
    def final(self) -> Callable[[], Credits]:
        return self.after(LAST_STAGE)


def fills(context: ExperimentContext) -> list[PlannedTable]:
    """Plans Tables 1 and 2 as one: the accuracy at each stage, by how open slots are filled."""
    columns = {name: _Column(context, name, changes) for name, changes in _FILL_COLUMNS.items()}
    claims = _claims_on_fills(context, columns)
    if not _has_open_slots(context, whole_rounds=False):
        # With no slot to fill, these would be the same as "Optimization".
        del columns["Reproduction"], columns["Random fill"], columns["Masked (ours)"]
    if not context.start.fine_tune:
        # Frozen towers are the same whether they are shared or not.
        del columns["Shared sub-bags"]
    paper = {}
    # The paper's figures rise by stage as its network learns to do without views.
    if not _without_missing_views(context):
        paper = _paper_cells(STAGES, _PAPER_FILLS)
        paper[PRETRAINING, "Individual nets"] = _PAPER_INDIVIDUAL_NETS
    title = "Tables 1 and 2: test accuracy by fill (the paper's is Case 1)"
    notes = [_open_slots_note(context)]
    table = Table("fills", title, paper, notes, rows_are_ordered=True, claims=claims)
    fill_in = partial(_add_stages, table, columns.values())
    return [PlannedTable(table, _jobs(columns.values()), fill_in)]


def _claims_on_fills(context: ExperimentContext, columns: Mapping[str, _Column]) -> list[Claim]:
    """Returns the claims of Tables 1 and 2, with the paper's gaps in Case 1."""
    optimization = columns["Optimization"]
    individual = columns["Individual nets"]
    paper = dict(zip(STAGES, _PAPER_FILLS["Optimization"], strict=True))
    nothing_to_solve = ""
    if not _has_open_slots(context, whole_rounds=True):
        nothing_to_solve = "whole rounds of copies leave no slot open"

    def beats(rival: str, statement: str, obstacle: str) -> Claim:
        paper_gain = paper[LAST_STAGE] - _PAPER_FILLS[rival][-1] if rival in _PAPER_FILLS else None
        return Claim(statement, optimization.final, columns[rival].final, paper_gain, obstacle)

    def improves(statement: str, earlier: str, later: str, obstacle: str) -> Claim:
        sides = optimization.after(later), optimization.after(earlier)
        return Claim(statement, *sides, paper[later] - paper[earlier], obstacle)

    frozen = _with_frozen_towers(context)
    return [
        Claim(
            "The nested network beats individual nets",
            optimization.final,
            individual.after(PRETRAINING),
            paper[LAST_STAGE] - _PAPER_INDIVIDUAL_NETS,
        ),
        beats("Individual nets", "It does so when they get as much training (ours)", ""),
        beats("Shared sub-bags", "Separate towers beat a shared one", frozen),
        improves("Phase 2 beats Phase 1", FIRST_STAGE, LAST_STAGE, _without_missing_views(context)),
        improves("Unlocking the towers (CL) gains", STAGES[1], STAGES[2], frozen),
        beats("Reproduction", "Optimization beats reproduction", nothing_to_solve),
        beats("Random fill", "Optimization beats random fill", nothing_to_solve),
        beats("Masked (ours)", "Optimization beats masking (ours)", nothing_to_solve),
    ]


def fills_uneven(context: ExperimentContext) -> list[PlannedTable]:
    """Plans the table of fills for a copy of the records with 1 to 5 photos of each view."""
    records = context.records

    def kept_rows() -> Iterator[int]:
        random = np.random.default_rng(context.start.seed)
        for first_row, count in zip(records.first_rows.flat, records.counts.flat, strict=True):
            shuffled_rows = first_row + random.permutation(count)
            yield from shuffled_rows[: random.integers(1, _MOST_PHOTOS_KEPT_A_VIEW + 1)]

    (planned,) = fills(context.with_fewer_photos("uneven", kept_rows))
    planned.table.name = "fills_uneven"
    planned.table.title += ", with 1 to 5 photos a sub-bag"
    return [planned]


def dropping(context: ExperimentContext) -> list[PlannedTable]:
    """Plans Table 3: the accuracy without random, the most or the least relevant photos."""
    # Whole rounds of copies would fill the paper's two slots exactly, and leave nothing to solve.
    changes = {
        "Reproduction": _FILL_COLUMNS["Reproduction"],
        "Optimization": {**_FILL_COLUMNS["Optimization"], "whole_rounds": False},
        "Shared sub-bags": {**_FILL_COLUMNS["Shared sub-bags"], "whole_rounds": False},
        "Individual nets": _FILL_COLUMNS["Individual nets"],
    }
    if max(context.start.slots) == 1:
        # A single slot is never open, so one training serves both fills.
        changes["Reproduction"] = changes["Optimization"]
    paper = {}
    for dropped, figures in _PAPER_DROPPING.items():
        for column, figure in figures.items():
            stage = PRETRAINING if column == "Individual nets" else LAST_STAGE
            paper[f"{dropped}: {stage}", column] = figure
    columns = {
        (dropped, name): _Column(context, name, changes[name], dropped)
        for dropped in _PAPER_DROPPING
        for name in changes
    }
    title = "Table 3: test accuracy with 0 to 4 photos a bag dropped"
    table = Table("dropping", title, paper, claims=_claims_on_dropping(context, columns))

    def fill_in() -> None:
        for dropped in _PAPER_DROPPING:
            counts = _thinned(context.folds[0], dropped).records.counts
            table.notes.append(f"Complete bags, {dropped}: {(counts > 0).all(axis=1).mean():.0%}.")
        _add_stages(table, columns.values())

    return [PlannedTable(table, _jobs(columns.values()), fill_in)]


def _claims_on_dropping(
    context: ExperimentContext, columns: Mapping[tuple[str, str], _Column]
) -> list[Claim]:
    """Returns the claims of Table 3. `columns` are by the photos dropped, and then by name."""
    nothing_to_fill = "a single slot is never open" if max(context.start.slots) == 1 else ""

    def beats(statement: str, ours: tuple[str, str], theirs: tuple[str, str]) -> Claim:
        figures = [_PAPER_DROPPING[dropped].get(name, np.nan) for dropped, name in (ours, theirs)]
        paper_gain = None if np.isnan(figures).any() else figures[0] - figures[1]
        their_stage = PRETRAINING if theirs[1] == "Individual nets" else LAST_STAGE
        return Claim(statement, columns[ours].final, columns[theirs].after(their_stage), paper_gain)

    claims = []
    for dropped in _PAPER_DROPPING:
        reproduction, optimization = (dropped, "Reproduction"), (dropped, "Optimization")
        individual, shared = (dropped, "Individual nets"), (dropped, "Shared sub-bags")
        tracks = f"{dropped}: optimization is within {TIE_POINTS} points of reproduction"
        separate = beats(f"{dropped}: separate towers beat a shared one", optimization, shared)
        tie = beats(tracks, optimization, reproduction)
        claims += [
            beats(f"{dropped}: the nested network beats individual nets", reproduction, individual),
            replace(separate, obstacle=_with_frozen_towers(context)),
            Claim(
                f"{dropped}: Phase 2 beats Phase 1",
                columns[reproduction].final,
                columns[reproduction].after(FIRST_STAGE),
                _PAPER_DROPPING[dropped]["Reproduction"] - _PAPER_DROPPING_PHASE_1[dropped],
            ),
            replace(tie, obstacle=nothing_to_fill, is_tie=True),
        ]
    least, most = ("least relevant", "Reproduction"), ("most relevant", "Reproduction")
    return [*claims, beats("Dropping the least relevant photos beats the most", least, most)]


def pooling(context: ExperimentContext) -> list[PlannedTable]:
    """Plans Table 4: max pooling against average pooling."""
    by_max = _Column(context, "Max", {"pooling": "max", "fill": "random"})
    average = _Column(context, "Average", _OPTIMIZATION)
    columns = [by_max, average]
    complete_row = "Phase 1, complete bags"
    paper = _paper_cells([complete_row, *STAGES], _PAPER_POOLING)
    claim = Claim(
        "The average beats the max",
        average.final,
        by_max.final,
        _PAPER_POOLING["Average"][-1] - _PAPER_POOLING["Max"][-1],
        _with_few_photos_a_view(context, most=1),
    )
    if _without_missing_views(context):
        paper = {cell: figure for cell, figure in paper.items() if cell[0] == complete_row}
    title = "Table 4: test accuracy by pooling (the paper's is Case 2)"
    table = Table("pooling", title, paper, rows_are_ordered=True, claims=[claim])

    def fill_in() -> None:
        for column in columns:
            for seed in column.by_seed():
                table.add(complete_row, column.name, seed[FIRST_STAGE].of_complete)
        _add_stages(table, columns)

    return [PlannedTable(table, _jobs(columns), fill_in)]


def slots(context: ExperimentContext) -> list[PlannedTable]:
    """Plans Table 5's halves: the accuracy by the number of slots, and its fall without a view."""
    return [_by_slots(context), _without_each_view(context)]


def _by_slots(context: ExperimentContext) -> PlannedTable:
    view_count = len(context.records.schema.sub_bags)
    columns = {
        count: _Column(context, f"{count} slots", {"slots": [count] * view_count, **_OPTIMIZATION})
        for count in _PAPER_SLOTS
    }
    claims = []
    for fewer, more in pairwise(_PAPER_SLOTS):
        paper_gain = _PAPER_SLOTS[more] - _PAPER_SLOTS[fewer]
        relation = "beat" if paper_gain else f"are within {TIE_POINTS} points of"
        statement = f"{more} slots {relation} {fewer}"
        obstacle = _with_few_photos_a_view(context, most=fewer)
        sides = columns[more].final, columns[fewer].final
        claims.append(Claim(statement, *sides, paper_gain, obstacle, is_tie=not paper_gain))
    paper = {(f"{count} slots", "Accuracy"): figure for count, figure in _PAPER_SLOTS.items()}
    title = "Table 5a: test accuracy by slots (the paper's is Case 1)"
    table = Table("slots", title, paper, rows_are_ordered=True, claims=claims)

    def fill_in() -> None:
        for column in columns.values():
            for seed in column.by_seed():
                table.add(column.name, "Accuracy", seed[LAST_STAGE].of_all)

    return PlannedTable(table, _jobs(columns.values()), fill_in)


def _without_each_view(context: ExperimentContext) -> PlannedTable:
    views = context.records.schema.sub_bags
    column = _Column(context, "Each view hidden", _OPTIMIZATION)
    has_complete_bag = _is_complete(context).any()
    obstacle = "" if has_complete_bag else "no test bag has every view"

    def complete_is_right(position: int) -> Callable[[], Credits]:
        return lambda: [seed[LAST_STAGE].complete_is_right[position] for seed in column.by_seed()]

    claims = [
        Claim(f"{view} adds", complete_is_right(0), complete_is_right(position), obstacle=obstacle)
        for position, view in enumerate(views, 1)
    ]
    title = "Table 5b: points that complete bags lose without a sub-bag"
    note = "On ShapeNet the paper's three sub-bags lose 4.9, 9.2 and 2.5."
    table = Table("hiding", title, notes=[note], claims=claims)

    def fill_in() -> None:
        for seed in column.by_seed():
            final = seed[LAST_STAGE]
            for view, without_it in zip(views, final.with_view_hidden, strict=True):
                table.add(view, "Drop", final.of_complete - without_it)

    return PlannedTable(table, column.jobs(), fill_in)


def solver(context: ExperimentContext) -> list[PlannedTable]:
    """Plans Figure 3: how a neutral instance's embedding nears its target, step by step."""
    if obstacle := _with_few_photos_a_view(context, most=1):
        raise InputError(f"In {context.records.folder} {obstacle} to solve for. Give others.")
    title = "Figure 3: the neutral instances' residual, in percent of the target's length"
    table = Table("solver", title, rows_are_ordered=True)

    def curves_of(fold: ExperimentContext, config: NestedConfig) -> list[list[float]]:
        solve = partial(_residual_curves, fold, config)
        return fold.compute_once(f"solver-seed{config.seed}", solve)

    def fill_in() -> None:
        for config in context.configs():
            curves = np.concatenate([curves_of(fold, config) for fold in context.folds])
            for step, (column, share) in product(
                _SOLVER_STEPS_SHOWN, _RESIDUAL_PERCENTILES.items()
            ):
                table.add(f"step {step}", column, 100 * np.percentile(curves[:, step], share))

    return [PlannedTable(table, context.jobs("The solver", curves_of, context.configs()), fill_in)]


# Why a claim can't be tested. Each returns "" if it is no obstacle.


def _with_frozen_towers(context: ExperimentContext) -> str:
    return "" if context.start.fine_tune else "the towers are frozen"


def _without_missing_views(context: ExperimentContext) -> str:
    return "no test bag lacks a view" if _is_complete(context).all() else ""


def _with_few_photos_a_view(context: ExperimentContext, most: int) -> str:
    if context.records.counts.max() > most:
        return ""
    return f"no view has more than {'one photo' if most == 1 else f'{most} photos'}"


def _is_complete(context: ExperimentContext) -> np.ndarray:
    """Marks the test bags that have every view."""
    return (context.records.counts[context.test_bags] > 0).all(axis=1)


def _has_open_slots(context: ExperimentContext, whole_rounds: bool) -> bool:
    sampling = Sampling(context.start.slots, whole_rounds=whole_rounds)
    return bool(sampling.left_over(context.records.counts).any())


def _jobs(columns: Iterable[_Column]) -> list[Job]:
    return [job for column in columns for job in column.jobs()]


def _paper_cells(rows: Sequence[str], columns: Mapping[str, Sequence[float]]) -> dict[Cell, float]:
    """Returns the paper's figures by cell, from each column's figure for each of the rows."""
    cells = {}
    for column, figures in columns.items():
        for row, figure in zip(rows, figures, strict=True):
            cells[row, column] = figure
    return cells


def _add_stages(table: Table, columns: Iterable[_Column]) -> None:
    """Adds each column's accuracy on all test bags to the table, with a row for each stage."""
    for column in columns:
        row_prefix = f"{column.dropped}: " if column.dropped else ""
        for seed in column.by_seed():
            for stage, accuracy in seed.items():
                table.add(row_prefix + stage, column.name, accuracy.of_all)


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


def _thinned(fold: ExperimentContext, dropped: str) -> ExperimentContext:
    """Returns the experiment on a copy of the records without those photos, if any are named."""
    if not dropped:
        return fold
    kept_rows = partial(_rows_after_dropping, fold, dropped)
    return fold.with_fewer_photos(dropped.replace(" ", "_"), kept_rows)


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
