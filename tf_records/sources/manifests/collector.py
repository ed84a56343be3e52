"""Gathers a table's rows into bags, and refuses rows of one bag that disagree."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tf_records.bag import (
    LABEL_SEPARATOR,
    NO_LABELS,
    Bag,
    LeftOut,
    Photo,
    Source,
    TargetSpec,
    Vectors,
)
from tf_records.errors import InputError
from tf_records.reviews import is_from_the_page
from tf_records.sources.class_spellings import merged_spellings
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.manifests.case_columns import CaseColumns
from tf_records.sources.manifests.case_rows import composed
from tf_records.sources.manifests.cases_table import NoCaseMatchesError, open_cases
from tf_records.sources.manifests.column_advice import usable_columns_note
from tf_records.sources.manifests.id_matching import match_ids
from tf_records.sources.manifests.label_cells import joined_label_warnings, lookalike_warnings
from tf_records.sources.manifests.targets import amount_warnings, ordered_classes
from tf_records.sources.manifests.wanted_columns import (
    check_inputs_found,
    check_roles_found,
    check_targets_found,
)
from tf_records.sources.names import LabelNames, listing, split_name
from tf_records.sources.options import ReadingOptions, SourceOptions, as_given
from tf_records.tables.cells import Row, as_shown
from tf_records.tables.table import Table, left_out_of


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
        self._stored_ids = ReadingOptions.of(options).stored_ids
        self._labels = LabelNames()
        self._further = ReadingOptions.of(options).further
        self._further_labels = {f"{own.name} label": LabelNames() for own in self._further}
        self._facts: dict[str, _Facts] = {}
        self._bag_tables: list[BagTable] = []
        self._columns = CaseColumns(options, need_labels)
        self._first_rows: dict[str, int] = {}
        self._without_photos: list[str] = []
        """The cases that only the joined table has."""
        self._varying: set[str] = set()
        """The metadata that differs between the rows of a case."""

    def add(self, bag_id: str, where: str, **cells: str) -> None:
        """Notes a bag, with its `label`, `split`, `group` or `caption`. A blank says nothing."""
        if not bag_id:
            raise InputError(
                f"{where}: the case id is blank. Give every row its case's id, or delete the row."
            )
        facts = self._facts.get(bag_id) or self._facts.setdefault(bag_id, _Facts(bag_id, where))
        for role, text in cells.items():
            is_wanted = self._need_labels or role == "group"
            if not (text and is_wanted) or (role == "label" and self._options.value_column):
                continue
            if role == "caption":
                facts.captions += () if text in facts.captions else (text,)
            elif role not in facts.stated or facts.stated[role][1] != text:
                self._state(bag_id, facts, role, text, where)

    def _state(self, bag_id: str, facts: _Facts, role: str, text: str, where: str) -> None:
        value: Any = composed(text)
        if names := self._labels if role == "label" else self._further_labels.get(role):
            value = names.parse_cell(text, where)
        elif role == "split":
            value = split_name(text, where)
        first, first_text, first_where = facts.stated.setdefault(role, (value, text, where))
        if first != value and not (names and _are_same_labels(first, value, names)):
            remedy = f"Give a case one {role}"
            if role == "label" and first and value:
                both = LABEL_SEPARATOR.join(sorted({*first, *value}))
                remedy += f", or write {both!r} in each of its rows"
            raise InputError(
                f"{where}: case {bag_id!r} has {role} {text!r} here and {first_text!r} in "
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
            self._first_rows.setdefault(bag_id, row[0])
            yield bag_id, row

    def _begin(self, cases: BagTable) -> None:
        self.tables.append(cases.table)
        self._bag_tables.append(cases)
        self.notes += cases.notes()

    def _add_row(self, bag_id: str, cases: BagTable, row: Row) -> None:
        further = {f"{name} label": text for name, text in cases.further_labels(row).items()}
        self.add(bag_id, cases.table.where(row[0]), **cases.facts(row), **further)
        for name, text in cases.metadata(row):
            if self._facts[bag_id].metadata.setdefault(name, text) != text:
                self._varying.add(name)
        for name, index in cases.typed_columns.items():
            self._columns.add(bag_id, name, cases.table, row, index)

    def join_cases(self, needs_target: bool = True) -> None:
        """Takes in the table of cases, if any, and checks that the wanted columns were found."""
        options = self._options
        if options.cases and (self._need_labels or options.input_columns):
            self._join()
        elif options.cases:
            self._check_unused()
        for role in ("label", *self._further_labels):
            self._merge_spellings(role)
        if self._stored_ids and len(self._stored(self._facts)) == len(self._facts):
            # Of stored cases, a source may say as little as it likes.
            options, needs_target = as_given(options), False
        check_inputs_found(self._bag_tables, options, self._need_labels)
        if self._need_labels:
            needs_label = (needs_target or bool(options.class_order)) and not options.value_column
            needs_label &= not options.class_names
            check_targets_found(self._bag_tables, self._further)
            # Class folders give labels with no column of them.
            check_roles_found(self._bag_tables, options, needs_label and not self._labels.classes)
            if needs_label and not (self._stated_labels() or self._stored_ids):
                raise InputError(
                    f"{self.tables[-1].path if self.tables else 'The source'}: every label is "
                    f"blank. Fill in the known ones; {NO_LABELS} says that none of the labels "
                    "applies."
                )
        self._columns.finish()

    def _merge_spellings(self, role: str) -> None:
        """Makes one class of labels such as 1 and 1.0."""
        counts = Counter(label for labels, _, _ in self._stated_labels(role) for label in labels)
        spellings = merged_spellings(counts)
        changes = [f"{label!r} as {name!r}" for label, name in spellings.items() if label != name]
        if not changes:
            return
        self.notes.append(f"Labels that are read as another spelling: {', '.join(changes[:8])}.")
        for facts in self._facts.values():
            if role in facts.stated:
                labels, text, where = facts.stated[role]
                merged = tuple(sorted({spellings[label] for label in labels}))
                facts.stated[role] = merged, text, where

    def _classes(self, role: str) -> list[str]:
        stated = self._stated_labels(role)
        return list(dict.fromkeys(label for labels, _, _ in stated for label in labels))

    def _stored(self, ids: Collection[str]) -> dict[str, str]:
        """The records' id for each of these that they have."""
        return match_ids(ids, {own: own for own in self._stored_ids}, "The source")

    def _stated_labels(self, role: str = "label") -> list[tuple[Any, str, str]]:
        return [facts.stated[role] for facts in self._facts.values() if role in facts.stated]

    def _id_cells(self) -> dict[str, str]:
        return {bag_id: facts.id_cell for bag_id, facts in self._facts.items()}

    def _check_unused(self) -> None:
        # Its cases need not be these: one set of options may serve both training and prediction.
        try:
            cases = open_cases(self._options, self._id_cells(), need_labels=True)
            rows = [row for _, row in BagCollector(self._options, True).read_rows(cases)]
            if "group" in cases.roles:
                self._take_groups(cases, rows)
                return
            use = "was checked, but prediction uses none of it"
        except NoCaseMatchesError:
            use = "has no column of these cases' ids, and prediction uses none of it"
        name = Path(self._options.cases or "").name
        self.warnings.append(f"--cases: {name} {use}.")
        self.left_out.append(LeftOut("table", name, "--cases", "the model uses no column"))

    def _take_groups(self, cases: BagTable, rows: Sequence[Row]) -> None:
        matches = match_ids(list(map(cases.id_cell, rows)), self._id_cells(), cases.table.name)
        for row in rows:
            if bag_id := matches.get(as_shown(cases.id_cell(row))):
                self.add(bag_id, cases.table.where(row[0]), group=cases.facts(row)["group"])
        self.notes.append(f"Of {cases.table.name}, prediction uses only the groups.")

    def _join(self) -> None:
        ours = self._id_cells()
        cases = open_cases(self._options, ours, self._need_labels)
        self._begin(cases)
        table, rows = cases.table, list(cases.rows())
        theirs = [cases.id_cell(row) for row in rows]
        matches = match_ids(theirs, ours, table.name)
        if not matches:
            raise NoCaseMatchesError(
                f"{table.name}: none of its case ids ({listing(map(as_shown, theirs), 3)}) is in "
                f"the source ({listing(ours, 3)}). Ids are compared as text, so spell them alike."
            )
        if not as_given(self._options).cases:
            # A remembered table may be older than the corrections to the cases in its other rows.
            rows = [row for row in rows if as_shown(cases.id_cell(row)) in matches]
            theirs = [cases.id_cell(row) for row in rows]
        stored = self._stored([cell for cell in theirs if as_shown(cell) not in matches])
        matches |= stored
        self._without_photos = [own for own in dict.fromkeys(stored.values()) if own not in ours]
        spare: dict[str, None] = {}
        for row, typed in zip(rows, map(as_shown, theirs), strict=True):
            if typed in matches or not typed:  # `add` refuses a blank
                self._add_row(matches.get(typed, ""), cases, row)
                continue
            spare[str(typed)] = None
            if cases.inputs:
                self._add_row(str(typed), cases, row)
            else:
                table.leave_out(row, "it matches no case of the source", name=typed)
        matched = set(matches.values())
        self._report_unmatched(cases, [it for it in ours if it not in matched], list(spare))

    def _report_unmatched(self, cases: BagTable, absent: list[str], spare: list[str]) -> None:
        name = cases.table.name
        kind = "label" if self._need_labels and "label" in cases.found_roles else "row"
        reason = f"its case has no row in {name}"
        self.left_out += [LeftOut(kind, it, self._facts[it].origin, reason) for it in absent]
        if absent:
            self.warnings.append(f"Cases with no row in {name}: {listing(absent)}.")
        if spare and cases.inputs:
            self._without_photos += spare
            self.warnings.append(
                f"Rows of {name} that match no case of the source, and are kept with their columns "
                f"alone: {listing(spare)}."
            )
        elif spare:
            self.warnings.append(f"Rows of {name} that match no case: {listing(spare)}.")

    def bag(
        self, bag_id: str, photos: Sequence[Photo] = (), vectors: Sequence[Vectors] = ()
    ) -> Bag:
        facts = self._facts[bag_id]
        values = {role: stated[0] for role, stated in facts.stated.items()}
        amounts = self._columns.values
        further = {
            own.name: amounts[own.name].get(bag_id, values.get(f"{own.name} label"))
            for own in self._further
        }
        return Bag(
            id=bag_id,
            labels=values.get("label"),
            photos=tuple(photos),
            vectors=tuple(vectors),
            captions=facts.captions,
            split=values.get("split"),
            group=values.get("group"),
            metadata=facts.metadata,
            value=amounts[self._options.value_column].get(bag_id),
            columns=self._columns.cells.get(bag_id, {}),
            date=self._columns.days.get(bag_id),
            further={name: own for name, own in further.items() if own is not None},
        )

    def _question(self, name: str, amount_name: str, order: Sequence[str]) -> TargetSpec:
        """Of a further target, or with no name of the first."""
        if amount := self._columns.amounts.get(amount_name):
            return TargetSpec(name, "amount", amount=amount)
        labels = self._stated_labels(f"{name} label".strip())
        task = "one_label" if all(len(own) == 1 for own, _, _ in labels) else "several_labels"
        classes = ordered_classes(order, labels) if order and self._need_labels else ()
        types = filter(None, (cases.label_type(name) for cases in self._bag_tables))
        label_type = next(types, "str") if task == "one_label" else "str"
        return TargetSpec(name, "ordered" if classes else task, (), classes, None, label_type)

    def source(self, path: Path, bags: Iterable[Bag], method: str) -> Source:
        options, columns = self._options, self._columns
        first = self._question("", options.value_column, options.class_order)
        further = [
            self._question(own.name, own.name, own.order)
            for own in self._further
            if own.named_classes or any(own.name in cases.further for cases in self._bag_tables)
        ]
        notes = [*self.notes, *columns.notes]
        if self._need_labels and not options.input_columns:
            metadata = (facts.metadata for facts in self._facts.values())
            of_users = (cells for cells in metadata if not is_from_the_page(cells))
            notes += usable_columns_note(of_users, self._varying)
        warnings = (
            *(warning for table in self.tables for warning in table.warnings),
            *self.warnings,
            *columns.warnings,
            *self._label_warnings(),
        )
        return Source(
            name=path.name,
            bags=[*bags, *map(self.bag, self._without_photos)],
            method="nested" if first.amount else method,
            task=first.task,
            classes=tuple(first.declared_classes),
            label_type=first.label_type,
            target_name=ReadingOptions.of(options).target_name or "",
            further_targets=tuple(further),
            notes=tuple(notes),
            warnings=tuple(dict.fromkeys(warnings)),
            left_out=(*left_out_of(self.tables), *self.left_out, *columns.left_out),
            columns=tuple(columns.columns),
            amount=first.amount,
            dates=columns.dates,
            first_rows=self._first_rows,
        )

    def _label_warnings(self) -> list[str]:
        options, has_column = self._options, any("label" in own.roles for own in self._bag_tables)
        column = (options.label_column or "label") * (has_column and not options.class_order)
        found = _class_warnings(self._classes("label"), column)
        for target in self._further:
            classes = self._classes(f"{target.name} label")
            found += _class_warnings(classes, "" if target.order else target.name)
        return found


def _are_same_labels(first: Sequence[str], second: Sequence[str], names: LabelNames) -> bool:
    spellings = merged_spellings(Counter(names.classes))
    return {spellings[label] for label in first} == {spellings[label] for label in second}


def _class_warnings(classes: Any, column: str) -> list[str]:
    """With the name of their `column`, classes are also suspected of being amounts."""
    as_amounts = list(amount_warnings(classes, column)) if column else []
    return as_amounts or [*joined_label_warnings(classes), *lookalike_warnings("label", classes)]
