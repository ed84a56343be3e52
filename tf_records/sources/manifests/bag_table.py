"""A table whose columns have been given their uses: roles, targets, inputs and metadata.

A role is a column that the readers know by name, such as `bag_id`, `path` or `split`: see
`columns.py`. Tick columns are those of --label_columns, one for each label with 1 or 0.
"""

from collections.abc import Collection, Iterator

from tf_records.addresses import without_secrets, without_signatures
from tf_records.errors import InputError
from tf_records.reviews import INPUT_PREFIX
from tf_records.sources.manifests.case_rows import case_rows
from tf_records.sources.manifests.columns import (
    CASE_ROLES,
    INSTANCE_ROLES,
    column_named_by_option,
    find_role_columns,
    missing_role,
)
from tf_records.sources.manifests.label_cells import TickColumns, join_listed_labels
from tf_records.sources.plan import USUAL_LABEL_COLUMN, ReadPlan
from tf_records.tables.cells import UNSAVED_FORMULA, Row, as_shown, cell_fault
from tf_records.tables.table import Table, column_key, find_column

# A case to predict keeps its group, so that it has one when it comes back from review.
_ROLES_WITHOUT_TARGETS = ("bag_id", *INSTANCE_ROLES, "group")
_ROLES_THAT_ARE_NO_INPUTS = {
    "split": "the split",
    "group": "the group",
    "path": "a column of photos",
    "sub_bag": "a photo's view",
}


class BagTable:
    """Finds the columns that a plan asks for, and reads what each row says of its case.

    The format's reader takes the instances from the same rows. All attributes hold the indices of
    columns that this table has.

    Attributes:
        roles: The column of each role that is read.
        label_columns: The column of each wanted target of labels, by the target's position.
        amount_columns: The same for amounts.
        input_columns: Each input's column, by its name in the plan's options.
        feature_columns: The columns that have no other use, if they are features.
    """

    def __init__(
        self,
        table: Table,
        plan: ReadPlan,
        *,
        instance_roles: Collection[str] = (),
        view_columns: Collection[int] = (),
        others_are_features: bool = False,
        id_column: int | None = None,
    ) -> None:
        """Gives each column its use.

        Args:
            table: The opened table.
            plan: What to look for in it.
            instance_roles: Which of the roles `sub_bag` and `path` to read, if any.
            view_columns: The indices of the columns of photo paths, if each view has its own.
            others_are_features: Whether the columns that have no other use are features. They
                are metadata otherwise.
            id_column: The index of the column of ids, for when no column is named as that.
        """
        self.table = table
        self._plan = plan
        self._view_columns = view_columns
        self._others_are_features = others_are_features
        # A column that the model knows as a feature stays one, even if it is called `group` or
        # `label`.
        feature_names = plan.schema.feature_names if others_are_features else ()
        self._known_features = _columns_named(table, feature_names)

        self.roles: dict[str, int] = {} if id_column is None else {"bag_id": id_column}
        self.label_columns: dict[int, int] = {}
        self.amount_columns: dict[int, int] = {}
        self._tick_columns: dict[int, TickColumns] = {}
        self._unneeded_columns: list[int] = []
        self._find_roles(instance_roles)
        self._find_targets()
        self.input_columns = self._find_inputs()
        if plan.wants_targets:
            self._check_inputs()
        self.feature_columns: list[int] = []
        self._metadata_columns = self._columns_without_use()
        if others_are_features:
            self._separate_features()
        self._metadata_with_faults: set[int] = set()

    def _find_roles(self, instance_roles: Collection[str]) -> None:
        """Fills `roles`. Prediction reads no split or caption, and lists those as unneeded.

        Refuses a table that lacks the column that --sub_bag_column names.
        """
        options = self._plan.options
        for role, index in find_role_columns(self.table, options).items():
            if role in INSTANCE_ROLES and role not in instance_roles:
                continue
            is_feature = index in self._known_features and not column_named_by_option(role, options)
            if role in CASE_ROLES and is_feature:
                continue
            if self._plan.wants_targets or role in _ROLES_WITHOUT_TARGETS:
                self.roles[role] = index
            elif role != "date":  # A new case's date is kept as metadata.
                self._unneeded_columns.append(index)
        if "sub_bag" in instance_roles and options.sub_bag_column and "sub_bag" not in self.roles:
            raise missing_role(self.table, "sub_bag", options)

    def _find_targets(self) -> None:
        """Finds each target's column or columns. Prediction lists them as unneeded instead."""
        for position, target in enumerate(self._plan.target_columns):
            found = (find_column(self.table, name) for name in target.tick_columns or [target.name])
            indices = [index for index in found if index is not None]
            # A feature that happens to be called `label` is no target, unless an option says so.
            if not indices or (indices[0] in self._known_features and not target.is_named):
                continue
            if not self._plan.wants_targets:
                self._unneeded_columns += indices
            elif target.tick_columns:
                self._tick_columns[position] = TickColumns(self.table, target.tick_columns)
            elif target.is_amount:
                self.amount_columns[position] = indices[0]
            else:
                self.label_columns[position] = indices[0]

    def _find_inputs(self) -> dict[str, int]:
        """Returns the index of each input column that the table has, by the input's name.

        The review page saves an input under INPUT_PREFIX plus its name if one of the page's own
        columns has that name. So the prefixed name is tried first.
        """
        indices = {}
        for name in self._plan.options.input_columns:
            index = find_column(self.table, INPUT_PREFIX + name)
            if index is None:
                index = find_column(self.table, name)
            if index is not None:
                indices[name] = index
        return indices

    def _check_inputs(self) -> None:
        """Refuses an input that is also a target, a split, a group, a path or a view."""
        uses = dict.fromkeys(self._target_indices, "the target")
        uses |= dict.fromkeys(self._view_columns, "a column of photos")
        for role, use in _ROLES_THAT_ARE_NO_INPUTS.items():
            if role in self.roles:
                uses[self.roles[role]] = use
        for name, index in self.input_columns.items():
            if index in uses:
                raise InputError(
                    f"--input_columns names {name!r}, which in {self.table.name} is {uses[index]}, "
                    "so a model must not learn from it. Take it out of --input_columns."
                )

    def _columns_without_use(self) -> list[int]:
        """Returns the named columns that are no role, target, input or view."""
        taken = {*self.roles.values(), *self._target_indices, *self._unneeded_columns}
        taken.update(self.input_columns.values(), self._view_columns)
        return [
            index for index, name in enumerate(self.table.header) if name and index not in taken
        ]

    def _separate_features(self) -> None:
        """Moves the columns that have no other use from the metadata to `feature_columns`.

        Those that were a role or an input in training stay metadata, as does --date_column. If the
        target is an amount, an unused column called `label` is left out altogether.
        """
        schema = self._plan.schema
        label = find_column(self.table, USUAL_LABEL_COLUMN)
        is_spare_label = label in self._metadata_columns and label not in self._known_features
        if label is not None and is_spare_label and self._plan.target_columns[0].is_amount:
            self.table.leave_out_column(label, "the target is an amount, and a label is no feature")
            self._metadata_columns.remove(label)
        names = [
            *schema.role_columns,
            *schema.ignored_columns,
            self._plan.options.date_column or "",
        ]
        no_features = _columns_named(self.table, names) - self._known_features
        others = self._metadata_columns
        self.feature_columns = [index for index in others if index not in no_features]
        self._metadata_columns = [index for index in others if index in no_features]

    @property
    def _tick_indices(self) -> list[int]:
        return [index for ticks in self._tick_columns.values() for index in ticks.indices]

    @property
    def _target_indices(self) -> list[int]:
        return [*self.label_columns.values(), *self.amount_columns.values(), *self._tick_indices]

    @property
    def found_targets(self) -> set[int]:
        """Returns the positions of the wanted targets that this table has."""
        return {*self.label_columns, *self.amount_columns, *self._tick_columns}

    @property
    def roles_matching_options(self) -> set[str]:
        """Returns the roles that this table has, except any that is not where its option says.

        With --bag_id_column=claim, the ids may still be found in a column called `bag_id`, or by
        their values, since a source and its table of --cases may name them differently. "bag_id" is
        then left out here, so that an option which matches no table can be refused.
        """
        found = set()
        for role, index in self.roles.items():
            name = column_named_by_option(role, self._plan.options)
            if not name or column_key(name) == column_key(self.table.header[index]):
                found.add(role)
        return found

    def notes(self) -> list[str]:
        """Returns a line on the table, and one on the use of each column that is no input."""
        has_one_target = len(self._plan.target_columns) == 1
        uses = [(index, role) for role, index in self.roles.items() if role not in CASE_ROLES]
        for columns, use in ((self.label_columns, "label"), (self.amount_columns, "value")):
            uses += [(index, use if has_one_target else "a target") for index in columns.values()]
        uses += [(index, role) for role, index in self.roles.items() if role in CASE_ROLES]
        uses += [(index, "one label") for index in self._tick_indices]
        uses += [(index, "not needed") for index in self._unneeded_columns]
        uses += [(index, "kept as metadata") for index in self._metadata_columns]

        table = self.table
        header_place = f": the header is row {table.header_number}" if table.header_number else ""
        notes = [f"{table.description}{header_place}."]
        for index, use in uses:
            if use == "bag_id" or index not in self.input_columns.values():
                notes.append(f"Column {table.header[index]!r}: {use}.")
        return notes

    def rows(self) -> Iterator[Row]:
        """Yields the rows that describe a case, without totals, and with their main cells checked.

        Repeated rows are left out too, unless the table holds features. Refuses a table with no
        such row.
        """
        checked = [*self.roles.values(), *self._view_columns, *self._target_indices]
        is_empty = True
        # Two instances may well have the same features.
        for row in case_rows(
            self.table, self.roles["bag_id"], checked, keep_repeats=self._others_are_features
        ):
            is_empty = False
            yield row
        if is_empty:
            raise InputError(f"{self.table.path} has a header and no rows. Add the cases under it.")

    def id_cell(self, row: Row) -> str:
        """Returns the row's id. If a photo's address serves as that, it has no secrets."""
        column = self.roles["bag_id"]
        is_photo = column == self.roles.get("path") or column in self._view_columns
        return without_secrets(row.cells[column]) if is_photo else row.cells[column]

    def role_cell(self, row: Row, role: str) -> str:
        """Returns the row's cell for a role, or "" if that role is not read.

        A group is an id, so it is taken as a spreadsheet shows it: CLM-0008 for a formatted 8.
        """
        if role not in self.roles:
            return ""
        cell = row.cells[self.roles[role]]
        return str(as_shown(cell) if role == "group" else cell)

    def label_cells(self, row: Row) -> Iterator[tuple[int, str]]:
        """Yields each label target's position, with the row's labels in the form `dent|crack`."""
        for position, ticks in self._tick_columns.items():
            yield position, ticks.label_cell(row)
        for position, index in self.label_columns.items():
            yield position, join_listed_labels(str(row.cells[index]))

    def metadata(self, row: Row) -> Iterator[tuple[str, str]]:
        """Yields the column name and the text of each filled metadata cell in the row.

        A faulty cell, such as a spreadsheet's #REF!, gets a warning, but only the first in each
        column.
        """
        for index in self._metadata_columns:
            cell = row.cells[index]
            if index not in self._metadata_with_faults and (fault := cell_fault(cell)):
                self._metadata_with_faults.add(index)
                self.table.warnings.append(f"{self.table.cell_name(row.number, index)} {fault}")
            if cell and cell != UNSAVED_FORMULA:
                yield self.table.header[index], without_signatures(str(cell))


def _columns_named(table: Table, names: Collection[str]) -> set[int]:
    """Returns the indices of the columns that have any of these names."""
    keys = set(map(column_key, filter(None, names)))
    return {index for index, name in enumerate(table.header) if column_key(name) in keys}
