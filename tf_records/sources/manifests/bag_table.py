"""A table whose columns have been given their roles."""

from collections.abc import Collection, Iterator

from tf_records.errors import InputError
from tf_records.reviews import INPUT_PREFIX
from tf_records.sources.manifests.case_rows import case_rows
from tf_records.sources.manifests.columns import (
    BAG_ROLES,
    ROLES,
    find_column,
    find_role_columns,
    flagged_name,
    missing_role,
)
from tf_records.sources.manifests.label_cells import LabelColumns, joined_labels
from tf_records.sources.options import ReadingOptions, SourceOptions
from tf_records.tables.cells import UNSAVED_FORMULA, Row, as_shown, fault
from tf_records.tables.table import Table, column_key

_NO_INPUTS = {
    "label": "the target",
    "value": "the target",
    "split": "the split",
    "group": "the group",
    "path": "a column of photos",
    "sub_bag": "a photo's view",
}


class BagTable:
    """Reads what each row says of its case. The reader of a format takes the other columns."""

    def __init__(
        self,
        table: Table,
        options: SourceOptions,
        need_labels: bool,
        *,
        instance_roles: Collection[str] = (),
        view_columns: Collection[int] = (),
        others_are_features: bool = False,
        id_column: int | None = None,
    ) -> None:
        self.table = table
        self._options, self._need_labels = options, need_labels
        self._view_columns, self._others_are_features = view_columns, others_are_features
        reading = ReadingOptions.of(options)
        features = _columns_named(table, reading.feature_names if others_are_features else ())
        self.roles = {
            role: index
            for role, index in find_role_columns(table, options).items()
            if role in ("bag_id", *instance_roles, *BAG_ROLES) and (need_labels or role != "date")
        }
        for role in set(BAG_ROLES) & self.roles.keys():
            if self.roles[role] in features and not flagged_name(role, options):
                del self.roles[role]
        if id_column is not None:
            self.roles = {"bag_id": id_column, **self.roles}
        if "sub_bag" in instance_roles and options.sub_bag_column and "sub_bag" not in self.roles:
            raise missing_role(table, "sub_bag", options)
        ticks = [find_column(table, name) for name in options.label_columns]
        self._label_columns = None
        if need_labels and any(index is not None for index in ticks):
            self._label_columns = LabelColumns(table, options.label_columns)
        found = {name: _input_column(table, name) for name in options.input_columns}
        self.inputs = {name: index for name, index in found.items() if index is not None}
        targets = reading.further
        self.further = {
            own.name: at for own in targets if (at := find_column(table, own.name)) is not None
        }
        """The columns of the targets after the first."""
        if need_labels:
            self._check_inputs()
        taken = {
            *self.roles.values(),
            *view_columns,
            *ticks,
            *self.inputs.values(),
            *self.further.values(),
        }
        label = find_column(table, "label") if others_are_features else None
        if options.value_column and label is not None and label not in taken | features:
            table.leave_out_column(label, "the target is an amount, and a label is no feature")
            taken.add(label)
        self.other_columns = [i for i, name in enumerate(table.header) if name and i not in taken]
        self._metadata_columns = self.other_columns
        if others_are_features:
            unused = _columns_named(table, [*reading.unused_columns, options.date_column or ""])
            unused -= features
            self._metadata_columns = [index for index in self.other_columns if index in unused]
            self.other_columns = [index for index in self.other_columns if index not in unused]
        # A reviewed case takes its group with it.
        self._wanted = set(ROLES) if need_labels else set(ROLES) - set(BAG_ROLES) | {"group"}
        self._facts = {
            role: index for role, index in self.roles.items() if role in self._wanted & {*BAG_ROLES}
        }
        self.typed_columns = dict(self.inputs)
        """The inputs, the amount and the date, by the names that the options give them."""
        for role in self._facts.keys() & {"value", "date"}:
            self.typed_columns[flagged_name(role, options) or ""] = self._facts.pop(role)
        self._further_labels: dict[str, int] = {}
        for own in (own for own in targets if need_labels and own.name in self.further):
            kept = self.typed_columns if own.is_amount else self._further_labels
            kept[own.name] = self.further[own.name]
        self._faulty_metadata: set[int] = set()

    def _check_inputs(self) -> None:
        uses = dict.fromkeys([*self._tick_columns, *self.further.values()], "the target")
        uses |= dict.fromkeys(self._view_columns, "a column of photos")
        uses |= {
            index: _NO_INPUTS[role] for role, index in self.roles.items() if role in _NO_INPUTS
        }
        for name, index in self.inputs.items():
            if index in uses:
                raise InputError(
                    f"--input_columns names {name!r}, which in {self.table.name} is {uses[index]}, "
                    "so a model must not learn from it. Take it out of --input_columns."
                )

    @property
    def found_roles(self) -> set[str]:
        """Those that this table answers for: under the flag's name, where one was given."""
        roles = {
            role
            for role, index in self.roles.items()
            if column_key(flagged_name(role, self._options) or self.table.header[index])
            == column_key(self.table.header[index])
        }
        return roles | {"label"} if self._label_columns else roles

    def notes(self) -> list[str]:
        header, number = self.table.header, self.table.header_number
        uses = [
            (index, role if role in self._wanted else "not needed")
            for role, index in self.roles.items()
            if role == "bag_id" or index not in self.inputs.values()
        ]
        uses += [(index, "one label") for index in self._tick_columns]
        uses += [
            (at, "a target" if self._need_labels else "not needed") for at in self.further.values()
        ]
        uses += [(index, "kept as metadata") for index in self._metadata_columns]
        return [
            self.table.description + (f": the header is row {number}." if number else "."),
            *(f"Column {header[index]!r}: {use}." for index, use in uses),
        ]

    @property
    def _tick_columns(self) -> list[int]:
        return self._label_columns.columns if self._label_columns else []

    def rows(self) -> Iterator[Row]:
        used = [index for role, index in self.roles.items() if role in self._wanted]
        used += [*self._view_columns, *self._tick_columns, *self._further_labels.values()]
        row = None
        # Two instances may well have the same features.
        for row in case_rows(self.table, self.roles["bag_id"], used, self._others_are_features):
            yield row
        if row is None:
            raise InputError(f"{self.table.path} has a header and no rows. Add the cases under it.")

    def id_cell(self, row: Row) -> str:
        return row[1][self.roles["bag_id"]]

    def facts(self, row: Row) -> dict[str, str]:
        """The row's label, split, group and caption, as far as the table has them."""
        facts = {role: str(row[1][index]) for role, index in self._facts.items()}
        if "group" in facts:
            facts["group"] = str(as_shown(row[1][self._facts["group"]]))
        if self._label_columns:
            facts["label"] = self._label_columns.label(row)
        elif "label" in facts:
            facts["label"] = joined_labels(facts["label"])
        return facts

    def further_labels(self, row: Row) -> dict[str, str]:
        return {name: joined_labels(str(row[1][at])) for name, at in self._further_labels.items()}

    def label_type(self, target: str) -> str | None:
        """Of a further target, or with no name of the first. None if it is not in this table."""
        index = self.further.get(target) if target else self.roles.get("label")
        return None if index is None else self.table.types.get(self.table.header[index], "str")

    def metadata(self, row: Row) -> Iterator[tuple[str, str]]:
        number, cells = row
        for index in self._metadata_columns:
            cell = cells[index]
            if index not in self._faulty_metadata and (problem := fault(cell)):
                self._faulty_metadata.add(index)
                self.table.warnings.append(f"{self.table.cell_name(number, index)} {problem}")
            if cell and cell != UNSAVED_FORMULA:
                yield self.table.header[index], str(cell)


def _columns_named(table: Table, names: Collection[str]) -> set[int]:
    keys = set(map(column_key, filter(None, names)))
    return {index for index, name in enumerate(table.header) if column_key(name) in keys}


def _input_column(table: Table, name: str) -> int | None:
    as_reviewed = find_column(table, INPUT_PREFIX + name)
    return find_column(table, name) if as_reviewed is None else as_reviewed
