"""Which of a source's other columns a model could use."""

import csv
import io
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

from tf_records.tables.column_kinds import BLANKS, infer_kind, is_like_an_id

_SAMPLED_CASES = 5_000


def usable_columns_note(
    cases: Iterable[Mapping[str, str]], varying: Collection[str]
) -> Iterator[str]:
    """`cases` gives each one's metadata. A column that is `varying` within a case is no use."""
    columns: dict[str, list[str]] = {}
    for metadata in islice(cases, _SAMPLED_CASES):
        for name, cell in metadata.items():
            if name not in varying and cell.casefold() not in BLANKS:
                columns.setdefault(name, []).append(cell)
    kinds = {
        name: infer_kind(name, cells)
        for name, cells in columns.items()
        if set(cells[1:]) - {cells[0]}
    }
    usable = {name: kind for name, kind in kinds.items() if not is_like_an_id(kind, columns[name])}
    if usable:
        names = io.StringIO()
        csv.writer(names, lineterminator="").writerow(usable)
        yield (
            "The model could also use these columns: "
            f"{', '.join(f'{name!r} ({kind})' for name, kind in usable.items())}. Keep those that "
            f"are known before the answer is: --input_columns={shlex.quote(names.getvalue())}"
        )
