"""The nested paper's Tables 1 to 5 and Figure 3."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nested_mil_tf.experiments.bench import Bench
from nested_mil_tf.experiments.gaps import paired_gap
from nested_mil_tf.experiments.nested_accuracies import (
    PRETRAINING,
    STAGES,
    accuracies,
    pretrained,
    relevance,
)
from nested_mil_tf.experiments.table import Cell, Table
from nested_mil_tf.methods.nested.config import NestedConfig
from nested_mil_tf.methods.nested.network import NestedNetwork
from nested_mil_tf.methods.nested.neutral import neutral_fill_for
from nested_mil_tf.train_loop.feeds import make_feed
from tf_records.bag import SPLITS
from tf_records.errors import InputError
from tf_records.pipeline.batch_plans import Sampling, epoch_plans
from tf_records.pipeline.filling import EMPTY, OPEN

Columns = Mapping[str, Mapping[str, Any]]

_OPTIMIZATION = {"fill": "optimization"}
_FILLS: Columns = {
    "Reproduction": {"fill": "reproduction"},
    "Random fill": {"fill": "random"},
    "Optimization": _OPTIMIZATION,
    "Shared sub-bags": {**_OPTIMIZATION, "towers": "shared"},
    "Individual nets": {"towers": "individual"},
    "Masked (ours)": {"fill": "masked"},
}
_CASE_1 = (
    (68.4, 72.2, 75.0, 75.6),
    (68.5, 72.3, 75.1, 75.7),
    (68.8, 72.5, 75.3, 75.9),
    (67.9, 71.5, 73.3, 74.1),
)
_CASE_1_INDIVIDUAL = 67.5
# After FC2; a None is a figure that is illegible in our copy of the paper.
_SHAPENET = {
    "random": (91.8, None, 90.9, 90.2),
    "most relevant": (84.6, 84.5, 83.4, None),
    "least relevant": (87.5, 87.4, 86.8, 85.3),
}
_CASE_2_POOLING = ((84.1, 63.7, 68.0, 68.3, 68.3), (84.5, 64.2, 68.4, 68.6, 68.7))
_MOST_DROPPED, _MOST_KEPT = 4, 5
_SOLVED_BAGS = 32


def _quoted(
    rows: Sequence[str], columns: Sequence[str], figures: Sequence[Sequence[float]]
) -> dict[Cell, float]:
    """A short column belongs to the last rows."""
    return {
        (row, column): value
        for column, values in zip(columns, figures, strict=False)
        for row, value in zip(rows[-len(values) :], values, strict=True)
    }


def _by_stage(table: Table, bench: Bench, columns: Columns, prefix: str = "") -> None:
    for column, changes in columns.items():
        for config in bench.configs(**changes):
            for stage, figures in accuracies(bench, config).items():
                table.add(prefix + stage, column, figures["all"])


def _open_share(bench: Bench) -> str:
    counts, slots = bench.records.counts[bench.split[0]], bench.start.slots
    short, uneven = (
        Sampling(slots, whole_rounds=rounds).left_over(counts)[counts > 0]
        for rounds in (False, True)
    )
    return (
        f"With {','.join(map(str, slots))} slots, {short.mean():.0%} of the training "
        f"sub-bags are short of photos, and {uneven.mean():.0%} still have open slots after "
        "whole rounds."
    )


def fills(bench: Bench) -> Iterator[Table]:
    columns = dict(_FILLS)
    if not Sampling(bench.start.slots, whole_rounds=False).left_over(bench.records.counts).any():
        # With nothing to fill, the fills are all one.
        del columns["Reproduction"], columns["Random fill"], columns["Masked (ours)"]
    if not bench.start.fine_tune:
        # Frozen towers are all one too.
        del columns["Shared sub-bags"]
    paper = _quoted(STAGES, list(_FILLS), _CASE_1)
    paper[PRETRAINING, "Individual nets"] = _CASE_1_INDIVIDUAL
    title = "Tables 1 and 2: test accuracy by fill (the paper's is Case 1)"
    table = Table("fills", title, paper, [_open_share(bench)], True)
    individual = {"Individual nets": columns.pop("Individual nets")}
    _by_stage(table, bench, individual | columns)
    table.notes += _gaps(bench, individual | columns)
    yield table


def _gaps(bench: Bench, columns: Columns) -> list[str]:
    """The paper's own column against every other, and against its own first phase."""

    def right(column: str, stage: str) -> list[Any]:
        cells = [accuracies(bench, config) for config in bench.configs(**columns[column])]
        return [cell.get(stage, {}).get("right") for cell in cells]

    last = STAGES[-1]
    rivals = {column: right(column, last) for column in columns if column != "Optimization"}
    rivals["Individual nets after pretraining"] = right("Individual nets", PRETRAINING)
    rivals["its own Phase 1"] = right("Optimization", STAGES[0])
    ours = right("Optimization", last)
    # Version 1 kept no answers by bag.
    gaps = {name: paired_gap(ours, own) for name, own in rivals.items() if all([*ours, *own])}
    listed = "; ".join(f"{name} {gap:+.1f} ± {half:.1f}" for name, (gap, half) in gaps.items())
    return [f"The lead of Optimization after FC2, with 95% intervals, over: {listed}."] * bool(gaps)


def fills_uneven(bench: Bench) -> Iterator[Table]:
    def kept() -> Iterator[int]:
        random = np.random.default_rng(bench.start.seed)
        for first, count in zip(
            bench.records.first_rows.flat, bench.records.counts.flat, strict=True
        ):
            yield from first + random.permutation(count)[: random.integers(1, _MOST_KEPT + 1)]

    for table in fills(bench.with_fewer_photos("uneven", kept)):
        yield replace(
            table, name="fills_uneven", title=f"{table.title}, with 1 to 5 photos a sub-bag"
        )


def dropping(bench: Bench) -> Iterator[Table]:
    """Copies would fill the paper's two slots exactly; the solver is made to work anyway."""
    names = ("Reproduction", "Optimization", "Shared sub-bags", "Individual nets")
    solving = {name: {"whole_rounds": False} for name in names[1:3]}
    columns = {name: {**_FILLS[name], **solving.get(name, {})} for name in names}
    paper = {
        (f"{way}: {PRETRAINING if name == names[-1] else STAGES[-1]}", name): value
        for way, values in _SHAPENET.items()
        for name, value in zip(names, values, strict=True)
        if value
    }
    table = Table("dropping", "Table 3: test accuracy with 0 to 4 photos a bag dropped", paper)
    for way in _SHAPENET:
        thinned = bench.with_fewer_photos(
            way.replace(" ", "_"), partial(_after_dropping, bench, way)
        )
        table.notes.append(
            f"Complete bags, {way}: {(thinned.records.counts > 0).all(axis=1).mean():.0%}."
        )
        _by_stage(table, thinned, columns, f"{way}: ")
    yield table


def _after_dropping(bench: Bench, way: str) -> Iterator[int]:
    records, random = bench.records, np.random.default_rng(bench.start.seed)
    first_to_go = random.random(records.row_count)
    if way != "random":
        first_to_go = relevance(bench) * (-1 if way == "most relevant" else 1)
    for bag in records.labelled(*SPLITS):
        rows = records.rows(np.array([bag]))
        dropped = min(random.integers(_MOST_DROPPED + 1), len(rows) - 1)
        yield from rows[np.argsort(first_to_go[rows])[dropped:]]


def pooling(bench: Bench) -> Iterator[Table]:
    columns: Columns = {"Max": {"pooling": "max", "fill": "random"}, "Average": _OPTIMIZATION}
    rows = ("Phase 1, complete bags", *STAGES)
    title = "Table 4: test accuracy by pooling (the paper's is Case 2)"
    table = Table("pooling", title, _quoted(rows, list(columns), _CASE_2_POOLING), [], True)
    for column, changes in columns.items():
        for config in bench.configs(**changes):
            table.add(rows[0], column, accuracies(bench, config)[STAGES[0]].get("complete", np.nan))
    _by_stage(table, bench, columns)
    yield table


def slots(bench: Bench) -> Iterator[Table]:
    names = bench.records.description.sub_bags
    rows = {count: f"{count} slots" for count in (2, 3, 4)}
    paper = _quoted(list(rows.values()), ["Accuracy"], [(75.7, 75.9, 75.9)])
    table = Table(
        "slots", "Table 5a: test accuracy by slots (the paper's is Case 1)", paper, [], True
    )
    for count, row in rows.items():
        for config in bench.configs(slots=[count] * len(names), **_OPTIMIZATION):
            table.add(row, "Accuracy", accuracies(bench, config)[STAGES[-1]]["all"])
    yield table
    note = "On ShapeNet the paper's three sub-bags lose 4.9, 9.2 and 2.5."
    table = Table(
        "hiding", "Table 5b: points that complete bags lose without a sub-bag", notes=[note]
    )
    for config in bench.configs(**_OPTIMIZATION):
        last = accuracies(bench, config)[STAGES[-1]]
        for at, name in enumerate(names):
            table.add(name, "Drop", last.get("complete", np.nan) - last.get(str(at), np.nan))
    yield table


def solver(bench: Bench) -> Iterator[Table]:
    title = "Figure 3: the neutral instances' residual, in percent of the target's length"
    table = Table("solver", title, rows_are_ordered=True)
    for config in bench.configs():
        curves = np.array(
            bench.remembered(f"solver-seed{config.seed}", partial(_curves, bench, config))
        )
        for step in (0, 5, 10, 25, 50, 75, 100):
            for column, share in (("Median", 50), ("Best tenth", 10), ("Worst tenth", 90)):
                table.add(f"step {step}", column, 100 * np.percentile(curves[:, step], share))
    yield table


def _curves(bench: Bench, config: NestedConfig) -> list[list[float]]:
    """Against the pretrained towers, with one more slot than there are photos."""
    records, member = bench.records, pretrained(bench, config)
    assert isinstance(member.network, NestedNetwork)
    fill = neutral_fill_for(member.network, member.encoder, stops_early=False)
    sampling = replace(config.sampling(), slots=[3] * len(config.slots), fill="masked")
    layouts = epoch_plans(
        records,
        bench.split[0][:_SOLVED_BAGS],
        sampling,
        _SOLVED_BAGS,
        np.random.default_rng(config.seed),
    )
    for layout in layouts:
        layout.slots[..., 2] = np.where(layout.slots[..., 1] >= 0, OPEN, EMPTY)
    photos = member.encoder.raw(records, records.rows(bench.split[0]))
    list(fill.feed(make_feed(records, bench.runner.task, photos))(layouts))
    if curves := fill.take_log()[0]:
        return [curve.tolist() for curve in curves]
    raise InputError(
        f"{records.folder} has no sub-bag with two photos to solve for. Give other --records."
    )
