"""Relational ARFF: a row is a bag id, one quoted string of instances, and the labels.

SciPy's reader is not used: it drops the surplus values of a ragged instance without a word,
refuses string ids and accented names, and gives no line numbers.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tf_records import limits
from tf_records.bag import LABEL_SEPARATOR, NO_LABELS, ONLY_SUB_BAG, LeftOut, Source
from tf_records.errors import InputError, listing
from tf_records.schema import Schema, TargetSpec
from tf_records.sources.infer_schema import infer_schema
from tf_records.sources.manifests.collector import BagCollector
from tf_records.sources.names import LabelNames
from tf_records.sources.plan import ReadPlan
from tf_records.sources.read import read
from tf_records.sources.vectors.features import FeatureChecker, Instances, list_vectors
from tf_records.tables.text_encoding import find_encoding
from tf_records.user_files import read_xml, reading

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_VALUE = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*")
_WEIGHT = re.compile(r"\s*,?\s*\{\s*([\d.eE+-]+)\s*\}\s*$")
_UNKNOWN = "?"


@dataclass
class _Header:
    attributes: list[str] = field(default_factory=list)
    """The outer ones: the bag id, the instances, and then the labels."""
    features: list[str] = field(default_factory=list)


def read_arff(path: Path, plan: ReadPlan) -> Source:
    options = plan.options
    label_file = (
        Path(options.arff_labels).expanduser() if options.arff_labels else path.with_suffix(".xml")
    )
    # The file's own labels are read whatever the flags say of a table of cases.
    file_plan = ReadPlan.for_usual_columns()
    if not plan.wants_targets:
        file_plan = file_plan.without_targets()
    collector, checker = BagCollector(file_plan), FeatureChecker()
    encoding = find_encoding(path, options.encoding)
    collector.warnings += encoding.warnings

    def without_weight(text: str, where: str) -> str:
        if not (weight := text.endswith("}") and _WEIGHT.search(text)):
            return text
        if weight[1] not in ("1", "1.0"):
            collector.left_out.append(LeftOut("weight", weight[1], where, "weights are not used"))
        return text[: weight.start()]

    with reading(path, limits.MAX_TABLE_BYTES), path.open(encoding=encoding.name) as file:
        lines = _lines(path, file)
        header = _read_header(path, lines)
        names = header.attributes[2:]
        if options.arff_labels or (plan.wants_targets and label_file.exists()):
            names = _declared_labels(label_file, names, path)
        labels = LabelNames()
        columns = {labels.add(name, path.name): header.attributes.index(name, 2) for name in names}
        collector.notes.append(
            f"{path.name}, read as {encoding.name}: relational ARFF, labelled by {listing(names)}."
        )
        collector.left_out += [
            LeftOut("attribute", name, path.name, f"{label_file.name} does not list it as a label")
            for name in header.attributes[2:]
            if name not in names
        ]

        def instances() -> Iterator[tuple[str, Instances]]:
            seen: dict[str, str] = {}
            for where, line in lines:
                values = _values(without_weight(line, where), where)
                _check_count(where, len(values), len(header.attributes), "values")
                bag_id = values[0]
                if seen.setdefault(bag_id, where) != where:
                    raise InputError(
                        f"{where}: case {bag_id!r} is also in {seen[bag_id]}. Give each its own id."
                    )
                cells = {name: values[index] for name, index in columns.items()}
                collector.add(
                    bag_id, where, label=_label_cell(cells, where) if plan.wants_targets else ""
                )
                for number, text in enumerate(values[1].removesuffix("\\n").split("\\n"), start=1):
                    place = f"{where}, instance {number}"
                    texts = without_weight(text.removesuffix("\\r"), place).split(",")
                    _check_count(place, len(texts), len(header.features), "features")
                    yield bag_id, (ONLY_SUB_BAG, checker.parse(texts, place, header.features))

        case_list = list_vectors(path, collector, instances(), header.features)
    if not plan.wants_targets:
        schema = Schema((), "miml")
    elif len(names) > 1:
        target = TargetSpec("", "several_labels", declared_classes=labels.classes)
        schema = Schema((target,), "miml")
    else:
        schema = infer_schema(case_list, file_plan)
    return read(case_list, schema, file_plan)


def _lines(path: Path, file: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each line's place, and what it says before any comment."""
    for number, line in enumerate(file, start=1):
        if "%" in line and (code := _BEFORE_COMMENT.match(line)):
            line = code[0]
        if line := line.removeprefix("\ufeff").strip():
            yield f"{path.name}, line {number}", line


def _values(line: str, where: str) -> list[str]:
    if line.startswith("{"):
        raise InputError(
            f"{where}: the row is in ARFF's sparse form. Write every value, separated by commas."
        )
    return [_unquote(value.strip()) for value in _VALUE.findall(line)]


def _read_header(path: Path, lines: Iterator[tuple[str, str]]) -> _Header:
    header = _Header()
    target = header.attributes
    for _, line in lines:
        keyword = line.split()[0].casefold()
        if keyword == "@data" and header.features:
            return header
        if keyword == "@end":
            target = header.attributes
        elif match := _ATTRIBUTE.match(line):
            target.append(_unquote(match[1]))
            if match[2].casefold().startswith("relational"):
                if len(header.attributes) != 2 or header.features:
                    break
                target = header.features
    raise InputError(
        f"{path} is not multi-instance ARFF. Declare a case id, one `relational` attribute with "
        "the features, and the labels, in that order and followed by @data."
    )


def _declared_labels(label_file: Path, attributes: list[str], path: Path) -> list[str]:
    declared = [label.get("name", "") for label in read_xml(label_file).iterfind(".//{*}label")]
    unknown = [name for name in declared if name not in attributes]
    if unknown or not declared:
        raise InputError(
            f"{label_file} names {listing(unknown) or 'no label'}, but the label attributes of "
            f"{path.name} are {listing(attributes)}. Give its XML file as --arff_labels."
        )
    return [name for name in attributes if name in declared]


def _label_cell(cells: dict[str, str], where: str) -> str:
    """The labels as a manifest would write them. A lone attribute holds the class itself."""
    values = list(cells.values())
    if all(value == _UNKNOWN for value in values):
        return ""
    if len(values) == 1:
        return values[0]
    for name, value in cells.items():
        if value not in ("0", "1"):
            raise InputError(
                f"{where}: label {name!r} is {value!r}. Write 0 or 1, or {_UNKNOWN} for all of "
                "the case's labels."
            )
    return LABEL_SEPARATOR.join(name for name in cells if cells[name] == "1") or NO_LABELS


def _check_count(where: str, found: int, declared: int, what: str) -> None:
    if found != declared:
        raise InputError(
            f"{where}: there are {found} {what}, and the header declares {declared}. "
            "Write every one, separated by commas."
        )


def _unquote(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return re.sub(r"""\\(['"%])""", r"\1", text[1:-1])
    return text
