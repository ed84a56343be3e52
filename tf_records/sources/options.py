"""The flags that say how to read a source. Imports no reader, so that `--help` stays quick."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from tf_records.addresses import as_address
from tf_records.tables.memory_table import MemoryTable, as_table_source

TABLE_OPTIONS = ("cases", "boxes", "proposals")
"""The options whose value is a table: a path, or a DataFrame."""


def _option(description: str, default: tuple[str, ...] | bool | None = None) -> Any:
    """Declares a field, with the text that `--help` shows for its flag."""
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How to read a source. Each field is a flag of the commands that take `--source`."""

    bag_id_column: str | None = _option("The column of case ids, if it is not `bag_id`.")
    sub_bag_column: str | None = _option("The column of view names, if it is not `sub_bag`.")
    path_column: str | None = _option("The column of photo paths, if it is not `path`.")
    label_column: Any = _option(
        "The column of labels, if it is not `label`. Several, with commas, are a target each."
    )
    split_column: str | None = _option("The column of splits, if it is not `split`.")
    group_column: str | None = _option(
        "The column that keeps cases in one split, such as a customer, if it is not `group`."
    )
    date_column: str | None = _option(
        "The column that says when each case happened. The latest cases are then the test, and "
        "held-out answers come from models of earlier cases."
    )
    caption_column: str | None = _option("The column of written notes, if it is not `caption`.")
    view_columns: tuple[str, ...] = _option(
        "For a table with one row a case: the columns of photo paths, one a view.", ()
    )
    arff_labels: str | None = _option(
        "The XML file that names an ARFF file's labels, if it is not called like that file."
    )
    proposals: Any = _option(
        "A table of region proposals in pixels: path, xmin, ymin, xmax, ymax, photo_width, "
        "photo_height."
    )
    boxes: Any = _option(
        "A table of boxes to learn from, on some photos or all: the columns of --proposals, and "
        "label."
    )
    folder_layout: str | None = _option(
        "What each level of a folder of photos means, such as label/bag/photo. "
        "By default it follows from the depth. Or voc or coco, to read such annotations."
    )
    label_columns: tuple[str, ...] = _option(
        "For a table with one column a label: those columns, each with 1 or 0.", ()
    )
    sheet: str | None = _option("The sheet to read, if the source is a workbook with several.")
    encoding: str | None = _option(
        "The encoding of text tables, such as cp1251 or gbk, unless it is UTF-8, UTF-16 or cp1252."
    )
    cases: Any = _option(
        "A table with one row a case, joined to the source by id: its target, columns and split."
    )
    cases_sheet: str | None = _option("The sheet to read of the --cases workbook.")
    input_columns: tuple[str, ...] = _option(
        "The columns that the model may use beside the photos. `predict` takes the model's.", ()
    )
    column_kinds: tuple[str, ...] = _option(
        "Overrides inferred kinds, as in zip:category. The kinds are number, category, date and "
        "text; number_point, number_comma, date_dmy and date_mdy also say how it is written.",
        (),
    )
    keep_placeholders: tuple[str, ...] = _option(
        "The columns in which a value such as -999 or 9999-12-31 is real, and no blank.", ()
    )
    value_column: Any = _option(
        "The column of amounts to predict, or several. Give --label_column too for labels as well."
    )
    class_order: tuple[str, ...] = _option(
        "The classes from lowest to highest, if they are ordered. With several targets, the "
        "target's name comes first, as in damage:light,heavy.",
        (),
    )
    class_names: tuple[str, ...] = _option(
        "The classes, for a source with few labels or none; or a table with the columns class and "
        "description. The model then knows them by name. A target's name may come first.",
        (),
    )
    several_labels: bool = _option("A case may have any number of the --class_names.", False)
    ignore_file_names: bool = _option(
        "Take no view from a photo's name, such as front_2.jpg.", False
    )

    def __post_init__(self) -> None:
        """Converts values that a Python caller gave into the forms that the command line gives."""
        for option in fields(SourceOptions):
            value = getattr(self, option.name)
            if value is not None:
                # The options that take a list are those whose default is an empty tuple.
                value = _as_flag_value(option.name, value, takes_list=option.default == ())
                object.__setattr__(self, option.name, value)


def with_addresses(
    source: str | MemoryTable, options: SourceOptions
) -> tuple[str | MemoryTable, SourceOptions]:
    """Returns both with an `Address` for each table that has one.

    An `Address` keeps the table's copy. So each command makes its own, and fetches a table once.
    """
    tables = {name: as_address(getattr(options, name)) for name in TABLE_OPTIONS}
    return as_address(source), replace(options, **tables)


def _as_flag_value(name: str, value: Any, *, takes_list: bool) -> Any:
    """Returns the value of the option `name` in the form that the readers expect.

    A DataFrame becomes a `MemoryTable`. A list for `label_column` or `value_column` becomes one
    string with commas. If the option `takes_list`, a list or a single item becomes a tuple.
    """
    is_list = isinstance(value, list | tuple)
    if name in TABLE_OPTIONS:
        return as_table_source(value, f"the DataFrame of {name}")
    if name in ("label_column", "value_column") and is_list:
        return _join_with_commas(value)
    if takes_list and is_list:
        return tuple(item if isinstance(item, MemoryTable) else str(item) for item in value)
    if takes_list:
        return (as_table_source(value, f"the DataFrame of {name}"),)
    return value


def _join_with_commas(names: Iterable[str]) -> str:
    """Joins column names as CSV does, with quotes around any that holds a comma."""
    return ",".join('"' + name.replace('"', '""') + '"' if "," in name else name for name in names)
