"""Writing over an earlier output, and never over someone else's file of the same name."""

from collections.abc import Mapping, Sequence

from tf_records import storage
from tf_records.errors import InputError
from tf_records.tables.write import has_header

_SIGN_WITHIN_BYTES = 4096


def check_is_own(path: str, sign: bytes) -> None:
    """A file of ours has the `sign` near its start."""
    if storage.exists(path):
        start = storage.read_range(path, 0, _SIGN_WITHIN_BYTES) if storage.is_file(path) else None
        if start is None or (start and sign not in start):
            raise _not_ours(path)
    storage.check_writable(path)


def check_is_own_table(path: str, *headers: Sequence[str]) -> None:
    """A table of ours has one of these headers. With a further column, it is the user's."""
    if storage.exists(path) and not any(has_header(path, header) for header in headers):
        raise _not_ours(path)


def own_paths(folder: str, signs: Mapping[str, bytes]) -> list[str]:
    """Of the files that `signs` names, each checked."""
    if not folder:
        raise InputError("--out is empty. Give the folder to write to.")
    for name, sign in signs.items():
        check_is_own(storage.join(folder, name), sign)
    return [storage.join(folder, name) for name in signs]


def _not_ours(path: str) -> InputError:
    return InputError(
        f"{path} exists and this command did not write it as it is, so it is left alone. Move it, "
        "or give another name."
    )
