"""How to read a source. Imports no reader, so that `--help` stays quick."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

from tf_records.bag import Column
from tf_records.tables.memory_table import MemoryTable, held


def _option(description: str, default: tuple[str, ...] | bool | None = None) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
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
        """Python may give a list for names, a name for a list, and a DataFrame for a table."""
        for option in fields(SourceOptions):
            name, value = option.name, getattr(self, option.name)
            if name in ("cases", "boxes", "proposals") and value is not None:
                value = held(value, f"the DataFrame of {name}")
            elif name in ("label_column", "value_column") and isinstance(value, list | tuple):
                value = ",".join(
                    '"' + own.replace('"', '""') + '"' if "," in own else own for own in value
                )
            elif option.default == () and isinstance(value, list | tuple):
                value = tuple(own if isinstance(own, MemoryTable) else str(own) for own in value)
            elif option.default == () and value is not None:
                value = (held(value, f"the DataFrame of {name}"),)
            object.__setattr__(self, name, value)


class TargetColumn(NamedTuple):
    """Of a target after the first."""

    name: str
    is_amount: bool
    is_needed: bool = True
    order: tuple[str, ...] = ()
    named_classes: Mapping[str, str] = {}


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(SourceOptions):
    """With what the records or the model know, which the user need not repeat."""

    known_columns: tuple[Column, ...] = ()
    """Those whose meaning was settled before this source."""
    stored_cells: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    """What the records that this source joins have in those, by the column's key and the case."""
    stored_ids: frozenset[str] = frozenset()
    feature_names: tuple[str, ...] = ()
    """A model's. Such a column is a feature, even if it is named like a role."""
    unused_columns: tuple[str, ...] = ()
    """Those that a model's records had for another purpose, and so are no features."""
    implied: tuple[str, ...] = ()
    """The flags that the user did not give."""
    target_name: str | None = None
    """Of the first target, if there are several; None until the flags have been taken apart."""
    named_classes: Mapping[str, str] = field(default_factory=dict)
    """The first target's, each with its description."""
    further: tuple[TargetColumn, ...] = ()

    @classmethod
    def of(cls, options: SourceOptions) -> Self:
        return cls(**vars(options))

    def implying(self, **flags: Any) -> Self:
        """With those that are left open. A source that has no use for one does not refuse it."""
        taken = {name: own for name, own in flags.items() if own and not getattr(self, name)}
        return replace(self, **taken, implied=(*self.implied, *taken))


def as_given(options: SourceOptions) -> SourceOptions:
    implied = ReadingOptions.of(options).implied
    names = [own.name for own in fields(SourceOptions) if own.name not in implied]
    return SourceOptions(**{name: getattr(options, name) for name in names})
