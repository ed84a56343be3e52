"""Reads relational ARFF: a row is a case's id, one quoted string of instances, and the labels.

SciPy's reader is not used: it drops the surplus values of a ragged instance without a word,
refuses string ids and accented names, and gives no line numbers.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tf_records import limits
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, LeftOut, Source
from tf_records.errors import InputError, listing
from tf_records.schema import Schema, TargetSpec
from tf_records.sources.infer_schema import infer_schema
from tf_records.sources.names import LabelNames
from tf_records.sources.plan import ReadPlan
from tf_records.sources.read import read
from tf_records.sources.vectors.features import FeatureChecker, VectorCollector
from tf_records.tables.text_encoding import find_encoding
from tf_records.user_files import read_xml, reading

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+(?P<name>{_QUOTED}|[^\s{{]+)\s*(?P<type>.*)", re.IGNORECASE)
_VALUE = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*")
_WEIGHT = re.compile(r"\s*,?\s*\{\s*(?P<weight>[\d.eE+-]+)\s*\}\s*$")
_UNKNOWN = "?"
_INSTANCE_SEPARATOR = "\\n"  # a backslash and an n, not a line break
_FIRST_LABEL_POSITION = 2  # The id and the instances come before.


class _Line(NamedTuple):
    """A line of the file that says something, without its comment."""

    where: str
    text: str


@dataclass
class _Header:
    """The names that the lines before @data declare."""

    attributes: list[str] = field(default_factory=list)
    """The values of a row: the case's id, the instances, and then the labels."""
    features: list[str] = field(default_factory=list)
    """The values of an instance."""

    @property
    def possible_labels(self) -> list[str]:
        return self.attributes[_FIRST_LABEL_POSITION:]


def read_arff(path: Path, plan: ReadPlan) -> Source:
    """Reads an ARFF file with its labels.

    Several label attributes each say by 1 or 0 whether a label applies. A lone one holds the class.
    """
    # The file is read with a plain plan, since options such as --label_column describe the table of
    # --cases. The caller joins that table afterwards.
    file_plan = ReadPlan.for_usual_columns()
    if not plan.wants_targets:
        file_plan = file_plan.without_targets()
    collector = VectorCollector(file_plan)
    encoding = find_encoding(path, plan.options.encoding)
    collector.warnings += encoding.warnings

    with reading(path, limits.MAX_TABLE_BYTES), path.open(encoding=encoding.name) as file:
        lines = _read_lines(path, file)
        header = _read_header(path, lines)
        label_attributes, left_out = _choose_label_attributes(path, header, plan)
        collector.left_out += left_out
        collector.notes.append(
            f"{path.name}, read as {encoding.name}: relational ARFF, labelled by "
            f"{listing(label_attributes)}."
        )
        label_names = LabelNames()
        label_positions = {
            label_names.add(name, path.name): header.attributes.index(name, _FIRST_LABEL_POSITION)
            for name in label_attributes
        }
        _read_rows(lines, header, label_positions, collector)
        case_list = collector.list_cases(path, header.features)

    if not plan.wants_targets:
        schema = Schema((), "miml")
    elif len(label_attributes) > 1:
        target = TargetSpec("", "several_labels", declared_classes=label_names.classes)
        schema = Schema((target,), "miml")
    else:
        schema = infer_schema(case_list, file_plan)
    return read(case_list, schema, file_plan)


def _read_lines(path: Path, file: Iterable[str]) -> Iterator[_Line]:
    """Yields each line that says something. A comment starts at a % outside quotes."""
    for number, text in enumerate(file, start=1):
        if "%" in text and (before_comment := _BEFORE_COMMENT.match(text)):
            text = before_comment[0]
        if text := text.removeprefix("\ufeff").strip():
            yield _Line(f"{path.name}, line {number}", text)


def _read_header(path: Path, lines: Iterator[_Line]) -> _Header:
    """Reads the attributes' names from `lines`, and leaves the iterator at the first row of data.

    The second attribute, and only that, must be `relational`: its own attributes, up to @end, are
    the features.
    """
    header = _Header()
    is_inside_relational = False
    for line in lines:
        keyword = line.text.split()[0].casefold()
        if keyword == "@data" and header.features:
            return header
        if keyword == "@end":
            is_inside_relational = False
        elif attribute := _ATTRIBUTE.match(line.text):
            names = header.features if is_inside_relational else header.attributes
            names.append(_unquote(attribute["name"]))
            if attribute["type"].casefold().startswith("relational"):
                if len(header.attributes) != _FIRST_LABEL_POSITION or header.features:
                    break
                is_inside_relational = True
    raise InputError(
        f"{path} is not multi-instance ARFF. Declare a case id, one `relational` attribute with "
        "the features, and the labels, in that order and followed by @data."
    )


def _choose_label_attributes(
    path: Path, header: _Header, plan: ReadPlan
) -> tuple[list[str], list[LeftOut]]:
    """Returns the attributes that are labels, and a notice for each other one that is not read.

    An XML file may name the labels: that of --arff_labels, or else one named like the ARFF file.
    Without it, all the attributes after the instances are labels.
    """
    attributes = header.possible_labels
    xml_path = path.with_suffix(".xml")
    if plan.options.arff_labels:
        xml_path = Path(plan.options.arff_labels).expanduser()
    elif not (plan.wants_targets and xml_path.exists()):
        return attributes, []

    declared = [label.get("name", "") for label in read_xml(xml_path).iterfind(".//{*}label")]
    unknown = [name for name in declared if name not in attributes]
    if unknown or not declared:
        raise InputError(
            f"{xml_path} names {listing(unknown) or 'no label'}, but the label attributes of "
            f"{path.name} are {listing(attributes)}. Give its XML file as --arff_labels."
        )
    labels = [name for name in attributes if name in declared]
    reason = f"{xml_path.name} does not list it as a label"
    others = [name for name in attributes if name not in declared]
    return labels, [LeftOut("attribute", name, path.name, reason) for name in others]


def _read_rows(
    lines: Iterable[_Line],
    header: _Header,
    label_positions: dict[str, int],
    collector: VectorCollector,
) -> None:
    """Adds each row's case, with its labels and instances, to the collector.

    `label_positions` has, for each label attribute, its position among a row's values.
    """
    checker = FeatureChecker(header.features)
    for where, text in lines:
        values = _split_row(_remove_weight(text, where, collector.left_out), where)
        _check_count(len(values), len(header.attributes), "values", where)
        bag_id, instances_text = values[:_FIRST_LABEL_POSITION]
        if earlier := collector.facts.get(bag_id):
            raise InputError(
                f"{where}: case {bag_id!r} is also in {earlier.origin}. Give each its own id."
            )
        label_cell = ""
        if collector.plan.wants_targets:
            label_values = {label: values[position] for label, position in label_positions.items()}
            label_cell = _as_label_cell(label_values, where)
        collector.add(bag_id, where, label=label_cell)

        instances = instances_text.removesuffix(_INSTANCE_SEPARATOR).split(_INSTANCE_SEPARATOR)
        for number, instance in enumerate(instances, start=1):
            place = f"{where}, instance {number}"
            instance = _remove_weight(instance.removesuffix("\\r"), place, collector.left_out)
            features = instance.split(",")
            _check_count(len(features), len(header.features), "features", place)
            collector.add_instances(bag_id, checker.parse(features, place))


def _remove_weight(text: str, where: str, left_out: list[LeftOut]) -> str:
    """Returns a row or an instance without the weight, such as `{0.5}`, that ARFF lets end it.

    Weights are not used, so one other than 1 is appended to `left_out`.
    """
    if not text.endswith("}"):  # This spares most rows the slow search.
        return text
    match = _WEIGHT.search(text)
    if match is None:
        return text
    if match["weight"] not in ("1", "1.0"):
        left_out.append(LeftOut("weight", match["weight"], where, "weights are not used"))
    return text[: match.start()]


def _split_row(text: str, where: str) -> list[str]:
    """Returns a row's values, unquoted. A comma inside quotes separates nothing."""
    if text.startswith("{"):
        raise InputError(
            f"{where}: the row is in ARFF's sparse form. Write every value, separated by commas."
        )
    return [_unquote(value.strip()) for value in _VALUE.findall(text)]


def _as_label_cell(label_values: dict[str, str], where: str) -> str:
    """Returns a row's labels as a manifest would write them, such as `sea|sunset` or a blank."""
    values = list(label_values.values())
    if all(value == _UNKNOWN for value in values):
        return ""
    if len(values) == 1:  # A lone attribute holds the class itself.
        return values[0]
    for label, value in label_values.items():
        if value not in ("0", "1"):
            raise InputError(
                f"{where}: label {label!r} is {value!r}. Write 0 or 1, or {_UNKNOWN} for all of "
                "the case's labels."
            )
    present = [label for label, value in label_values.items() if value == "1"]
    return LABEL_SEPARATOR.join(present) or NO_LABELS


def _check_count(found: int, declared: int, what: str, where: str) -> None:
    """Refuses a row or an instance with more or fewer of `what` than the header declares."""
    if found != declared:
        raise InputError(
            f"{where}: there are {found} {what}, and the header declares {declared}. "
            "Write every one, separated by commas."
        )


def _unquote(text: str) -> str:
    """Removes any quotes round a value, and then the backslashes before quotes and % inside it."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return re.sub(r"""\\(['"%])""", r"\1", text[1:-1])
    return text
