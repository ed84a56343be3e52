"""Gathers what a source says of each case, and refuses rows of one case that disagree."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tf_records.bag import ANNOTATED_TARGET, LABEL_SEPARATOR, LeftOut
from tf_records.errors import InputError
from tf_records.sources.class_spellings import merged_spellings
from tf_records.sources.manifests.bag_table import BagTable
from tf_records.sources.names import LabelNames, parse_split
from tf_records.sources.plan import ReadPlan
from tf_records.tables.cells import Row, as_shown, compose_accents
from tf_records.tables.read import ColumnCells
from tf_records.tables.table import Table

_SHOWN_RESPELLINGS = 8


class Statement(NamedTuple):
    """What a source says of a case's labels, split or group, and where it first says so."""

    value: Any
    """A tuple of labels, the name of a split, or a group."""
    text: str
    """The cell as it was typed."""
    where: str


@dataclass(slots=True)
class CaseFacts:
    """All that is known of one case, apart from its instances, inputs, amounts and date."""

    id_cell: str
    """The id's cell, which in a workbook may be a number that is shown otherwise."""
    origin: str
    """Where the source first has the case."""
    labels: dict[int, Statement] = field(default_factory=dict)
    """The known labels, by the position of their target."""
    split: Statement | None = None
    group: Statement | None = None
    captions: tuple[str, ...] = ()
    metadata: dict[str, str] = field(default_factory=dict)


class BagCollector:
    """Takes a source's rows or folders one by one. It keeps only what the plan asks for.

    Attributes:
        facts: What is known of each case, by id, in the order that the cases first appear.
        inputs: The cells of each input, by its name in the plan's options.
        amounts: The cells of each target that is an amount, by the target's position.
        dates: The cells that say when each case happened.
        first_rows: The number of each case's first row in the source's own table.
        without_instances: The cases that only the table of --cases has.
        varying_metadata: The metadata columns that differ between the rows of some case.
        bag_tables: The tables whose rows were taken.
        tables: The tables whose warnings, and whatever they left out, become the source's.
    """

    def __init__(self, plan: ReadPlan) -> None:
        self.plan = plan
        self.facts: dict[str, CaseFacts] = {}
        self.inputs: dict[str, ColumnCells] = {}
        self.amounts: dict[int, ColumnCells] = {}
        self.dates: ColumnCells | None = None
        self.first_rows: dict[str, int] = {}
        self.without_instances: list[str] = []
        self.varying_metadata: set[str] = set()
        self.bag_tables: list[BagTable] = []
        self.tables: list[Table] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.left_out: list[LeftOut] = []
        self._label_names: dict[int, LabelNames] = defaultdict(LabelNames)

    def add(
        self, bag_id: str, where: str, *, label: str = "", split: str = "", group: str = ""
    ) -> CaseFacts:
        """Adds a case unless it is known, with any label, split or group. Returns its facts.

        `where` locates the case in the source, for messages. A blank label, split or group is
        ignored, and one that contradicts an earlier one is refused.

        `label` is for formats that give a case one cell of labels, such as a folder's name. It goes
        to the first target, and is ignored if that is an amount or no target is wanted.
        """
        if not bag_id:
            raise InputError(
                f"{where}: the case id is blank. Give every row its case's id, or delete the row."
            )
        if bag_id not in self.facts:
            self.facts[bag_id] = CaseFacts(bag_id, where)
        facts = self.facts[bag_id]
        targets = self.plan.schema.targets
        if label and targets and not targets[ANNOTATED_TARGET].amount:
            self._add_labels(bag_id, ANNOTATED_TARGET, label, where)
        if split and targets:
            statement = Statement(parse_split(split, where), split, where)
            facts.split = _agreed(bag_id, "split", facts.split, statement)
        if group:
            statement = Statement(compose_accents(group), group, where)
            facts.group = _agreed(bag_id, "group", facts.group, statement)
        return facts

    def read_rows(self, bag_table: BagTable) -> Iterator[tuple[str, Row]]:
        """Takes each row of the source's own table, and yields its case's id with the row."""
        self.begin_table(bag_table)
        first_spellings: dict[str, str] = {}
        for row in bag_table.rows():
            cell = bag_table.id_cell(row)
            shown = str(as_shown(cell))
            # Ids that differ only in how their accents are encoded are one case.
            bag_id = first_spellings.setdefault(compose_accents(shown), shown)
            self.add_row(bag_id, bag_table, row)
            self.facts[bag_id].id_cell = cell
            self.first_rows.setdefault(bag_id, row.number)
            yield bag_id, row

    def begin_table(self, bag_table: BagTable) -> None:
        """Registers a table and its columns of inputs, amounts and dates, before `add_row`.

        A column that the records or the model have keeps its stored name. A new one is named as the
        header spells it.
        """
        table = bag_table.table
        self.tables.append(table)
        self.bag_tables.append(bag_table)
        self.notes += bag_table.notes()
        schema = self.plan.schema
        for name, index in bag_table.input_columns.items():
            column_name = name if schema.columns else table.header[index]
            self.inputs.setdefault(name, ColumnCells(column_name, table))
        for position, index in bag_table.amount_columns.items():
            target = self.plan.target_columns[position]
            column_name = target.spec.amount_name if target.is_stored else table.header[index]
            self.amounts.setdefault(position, ColumnCells(column_name, table))
        if "date" in bag_table.roles and not self.dates:
            in_header = table.header[bag_table.roles["date"]]
            self.dates = ColumnCells(schema.dates.name if schema.dates else in_header, table)

    def add_row(self, bag_id: str, bag_table: BagTable, row: Row) -> None:
        """Takes all that a row says, as being about the case `bag_id`."""
        table = bag_table.table
        where = table.where(row.number)
        split = bag_table.role_cell(row, "split")
        facts = self.add(bag_id, where, split=split, group=bag_table.role_cell(row, "group"))
        for position, text in bag_table.label_cells(row):
            if text:
                self._add_labels(bag_id, position, text, where)
        caption = bag_table.role_cell(row, "caption")
        if caption and caption not in facts.captions:
            facts.captions += (caption,)
        for name, text in bag_table.metadata(row):
            if facts.metadata.setdefault(name, text) != text:
                self.varying_metadata.add(name)
        for name, index in bag_table.input_columns.items():
            self.inputs[name].add(bag_id, table, row, index)
        for position, index in bag_table.amount_columns.items():
            self.amounts[position].add(bag_id, table, row, index)
        if self.dates and "date" in bag_table.roles:
            self.dates.add(bag_id, table, row, bag_table.roles["date"])

    def _add_labels(self, bag_id: str, position: int, text: str, where: str) -> None:
        """Records a cell such as `dent|crack` as the case's labels for the target at `position`.

        Refuses it if an earlier row gave the case other labels. Another order or spelling, such as
        1.0 for 1, is no conflict.
        """
        known_labels = self.facts[bag_id].labels
        if position in known_labels and known_labels[position].text == text:
            return
        names = self._label_names[position]
        statement = Statement(names.parse_cell(text, where), text, where)
        first = known_labels.setdefault(position, statement)
        if first.value == statement.value:
            return
        spellings = merged_spellings(Counter(names.classes))
        if set(map(spellings.get, first.value)) == set(map(spellings.get, statement.value)):
            return
        alternative = ""
        if first.value and statement.value:
            both = LABEL_SEPARATOR.join(sorted({*first.value, *statement.value}))
            alternative = f", or write {both!r} in each of its rows"
        what = f"{self.plan.schema.targets[position].name} label".strip()
        raise _disagreement(bag_id, what, first, statement, alternative)

    def merge_label_spellings(self) -> None:
        """Makes one class of labels such as 1 and 1.0. Call it once every row is in."""
        for position in sorted(self._label_names):
            statements = self.stated_labels(position)
            counts = Counter(label for statement in statements for label in statement.value)
            spellings = merged_spellings(counts)
            changes = [f"{old!r} as {new!r}" for old, new in spellings.items() if old != new]
            if not changes:
                continue
            shown = ", ".join(changes[:_SHOWN_RESPELLINGS])
            self.notes.append(f"Labels that are read as another spelling: {shown}.")
            for facts in self.facts.values():
                if statement := facts.labels.get(position):
                    merged = tuple(sorted({spellings[label] for label in statement.value}))
                    facts.labels[position] = statement._replace(value=merged)

    def stated_labels(self, position: int) -> list[Statement]:
        """Returns the labels of each case that has them, for the target at this position."""
        return [facts.labels[position] for facts in self.facts.values() if position in facts.labels]

    def classes(self, position: int) -> list[str]:
        """Returns a target's distinct labels, in the order of the cases."""
        statements = self.stated_labels(position)
        return list(dict.fromkeys(label for statement in statements for label in statement.value))

    def has_target(self, position: int) -> bool:
        """Whether any case has labels or an amount for the target at this position."""
        if position in self.amounts:
            return bool(self.amounts[position].filled)
        return bool(self.stated_labels(position))

    def label_type(self, position: int) -> str:
        """Returns the name of the Python type of a target's labels in a DataFrame, such as int.

        It is "str" for labels from a file or from folders.
        """
        for bag_table in self.bag_tables:
            if position in bag_table.label_columns:
                table = bag_table.table
                return table.types.get(table.header[bag_table.label_columns[position]], "str")
        return "str"

    def id_cells(self) -> dict[str, str]:
        """Returns the cell that each id came from, by id."""
        return {bag_id: facts.id_cell for bag_id, facts in self.facts.items()}


def _agreed(bag_id: str, what: str, first: Statement | None, later: Statement) -> Statement:
    """Returns the statement of a case's split or group to keep: the first, if there is one.

    Refuses a `later` one that differs from it. `what` is "split" or "group", for the error.
    """
    if first is None:
        return later
    if first.value != later.value:
        raise _disagreement(bag_id, what, first, later)
    return first


def _disagreement(
    bag_id: str, what: str, first: Statement, later: Statement, alternative: str = ""
) -> InputError:
    """Returns the error for two rows that give a case different values for `what`."""
    return InputError(
        f"{later.where}: case {bag_id!r} has {what} {later.text!r} here and {first.text!r} in "
        f"{first.where}. Give a case one {what}{alternative}."
    )
