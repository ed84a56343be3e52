"""Gathers a table's rows into bags, and refuses rows of one bag that disagree."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, Bag, LeftOut, Photo, Source, Vectors
from tf_records.errors import InputError
from tf_records.sources.bag_table import BagTable
from tf_records.sources.case_rows import composed
from tf_records.sources.cells import Row, as_shown
from tf_records.sources.columns import BAG_ROLES, flagged_name, missing_role, open_labels_table
from tf_records.sources.id_matching import match_ids
from tf_records.sources.label_cells import joined_label_warnings, lookalike_warnings
from tf_records.sources.layout_hints import LayoutHints
from tf_records.sources.names import LabelNames, listing, split_name
from tf_records.sources.options import SourceOptions
from tf_records.sources.table import Table, left_out_of


@dataclass(slots=True)
class _Facts:
    id_cell: str
    origin: str
    stated: dict[str, tuple[Any, str, str]] = field(default_factory=dict)
    """For the label, split and group: the value, the text as typed, and where."""
    captions: tuple[str, ...] = ()
    metadata: dict[str, str] = field(default_factory=dict)


class BagCollector:
    """What a source says of each bag, in the order that the bags first appear."""

    def __init__(self, options: SourceOptions, need_labels: bool) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.left_out: list[LeftOut] = []
        self.tables: list[Table] = []
        """Their warnings, and what they left out, become the source's."""
        self._options = options
        self._need_labels = need_labels
        self._labels = LabelNames()
        self._facts: dict[str, _Facts] = {}
        self._bag_tables: list[BagTable] = []

    def add(self, bag_id: str, where: str, **cells: str) -> None:
        """Notes a bag, with its `label`, `split`, `group` or `caption`. A blank says nothing."""
        if not bag_id:
            raise InputError(
                f"{where}: the bag id is blank. Give every row its bag's id, or delete the row."
            )
        facts = self._facts.get(bag_id) or self._facts.setdefault(bag_id, _Facts(bag_id, where))
        if not self._need_labels:
            return
        for role, text in cells.items():
            if not text:
                continue
            if role == "caption":
                facts.captions += () if text in facts.captions else (text,)
            elif role not in facts.stated or facts.stated[role][1] != text:
                self._state(bag_id, facts, role, text, where)

    def _state(self, bag_id: str, facts: _Facts, role: str, text: str, where: str) -> None:
        value: Any = composed(text)
        if role == "label":
            value = self._labels.parse_cell(text, where)
        elif role == "split":
            value = split_name(text, where)
        first, first_text, first_where = facts.stated.setdefault(role, (value, text, where))
        if first != value:
            remedy = f"Give a bag one {role}"
            if role == "label" and first and value:
                both = LABEL_SEPARATOR.join(sorted({*first, *value}))
                remedy += f", or write {both!r} in each of its rows"
            raise InputError(
                f"{where}: bag {bag_id!r} has {role} {text!r} here and {first_text!r} in "
                f"{first_where}. {remedy}."
            )

    def read_rows(self, cases: BagTable) -> Iterator[tuple[str, Row]]:
        """Adds each row's bag, and yields the bag's id with the row."""
        self._begin(cases)
        spellings: dict[str, str] = {}
        for row in cases.rows():
            cell = cases.id_cell(row)
            shown = str(as_shown(cell))
            bag_id = spellings.setdefault(composed(shown), shown)
            self._add_row(bag_id, cases, row)
            self._facts[bag_id].id_cell = cell
            yield bag_id, row

    def _begin(self, cases: BagTable) -> None:
        self.tables.append(cases.table)
        self._bag_tables.append(cases)
        self.notes += cases.notes()

    def _add_row(self, bag_id: str, cases: BagTable, row: Row) -> None:
        self.add(bag_id, cases.table.where(row[0]), **cases.facts(row))
        for name, text in cases.metadata(row):
            self._facts[bag_id].metadata.setdefault(name, text)

    def join_labels(self) -> None:
        """Takes in the `--labels` table, if any, and checks that the wanted columns were found."""
        if self._options.labels:
            cases = BagTable.of_labels(open_labels_table(self._options), self._options)
            if self._need_labels:
                self._join(cases)
            else:
                self._check_unused(cases)
        if self._need_labels:
            self._check_columns()

    def _check_unused(self, cases: BagTable) -> None:
        # Its cases need not be these: one set of options may serve both training and prediction.
        list(BagCollector(self._options, need_labels=True).read_rows(cases))
        name = cases.table.name
        self.warnings.append(f"--labels: {name} was checked, but prediction uses none of it.")
        self.left_out.append(LeftOut("table", name, "--labels", "prediction uses no labels"))

    def _check_columns(self) -> None:
        table = self._bag_tables[-1].table if self._bag_tables else None
        found = {role for cases in self._bag_tables for role in cases.found_roles}
        for role in ("bag_id", *BAG_ROLES):
            wanted = role == "label" or flagged_name(role, self._options)
            if table and wanted and role not in found:
                hint = LayoutHints(table, self._options).for_labels() if role == "label" else ""
                raise missing_role(table, role, self._options, hint)
        if not any("label" in facts.stated for facts in self._facts.values()):
            raise InputError(
                f"{table.path if table else 'The source'}: every label is blank. Fill in the "
                f"known ones; {NO_LABELS} says that none of the labels applies."
            )

    def _join(self, cases: BagTable) -> None:
        self._begin(cases)
        table, rows = cases.table, list(cases.rows())
        ours = {bag_id: facts.id_cell for bag_id, facts in self._facts.items()}
        theirs = [cases.id_cell(row) for row in rows]
        matches = match_ids(theirs, ours, table.name)
        if not matches:
            raise InputError(
                f"{table.name}: none of its bag ids ({listing(map(as_shown, theirs), 3)}) is in "
                f"the source ({listing(ours, 3)}). Ids are compared as text, so spell them alike."
            )
        spare = []
        for row, typed in zip(rows, map(as_shown, theirs), strict=True):
            if typed in matches or not typed:  # `add` refuses a blank
                self._add_row(matches.get(typed, ""), cases, row)
            else:
                spare.append(typed)
                table.leave_out(row, "it matches no case of the source", name=typed)
        self._report_unmatched(table.name, set(matches.values()), spare)

    def _report_unmatched(self, name: str, matched: Collection[str], spare: list[str]) -> None:
        absent = [bag_id for bag_id in self._facts if bag_id not in matched]
        reason = f"its case has no row in {name}"
        self.left_out += [LeftOut("label", it, self._facts[it].origin, reason) for it in absent]
        if absent:
            self.warnings.append(f"Bags with no row in {name}: {listing(absent)}.")
        if spare:
            self.warnings.append(f"Rows of {name} that match no bag: {listing(spare)}.")

    def bag(
        self, bag_id: str, photos: Sequence[Photo] = (), vectors: Sequence[Vectors] = ()
    ) -> Bag:
        facts = self._facts[bag_id]
        values = {role: stated[0] for role, stated in facts.stated.items()}
        return Bag(
            id=bag_id,
            labels=values.get("label"),
            photos=tuple(photos),
            vectors=tuple(vectors),
            captions=facts.captions,
            split=values.get("split"),
            group=values.get("group"),
            metadata=facts.metadata,
        )

    def source(self, path: Path, bags: Iterable[Bag], method: str) -> Source:
        labels = (
            facts.stated["label"][0] for facts in self._facts.values() if "label" in facts.stated
        )
        warnings = (
            *(warning for table in self.tables for warning in table.warnings),
            *self.warnings,
            *joined_label_warnings(self._labels.classes),
            *lookalike_warnings("label", self._labels.classes),
        )
        return Source(
            name=path.name,
            bags=bags,
            method=method,
            task="one_label" if all(len(own) == 1 for own in labels) else "several_labels",
            notes=tuple(self.notes),
            warnings=tuple(dict.fromkeys(warnings)),
            left_out=(*left_out_of(self.tables), *self.left_out),
        )
