"""Lets a command write over its earlier output, and never over someone else's file of that name."""

from collections.abc import Mapping, Sequence

from tf_records import storage
from tf_records.errors import InputError
from tf_records.tables.write import has_header

_SIGN_WITHIN_BYTES = 4096


def check_may_overwrite(path: str, sign: bytes) -> None:
    """Raises unless `path` can be written, and is absent, empty or has `sign` near its start.

    `sign` is bytes that the command's own output always has there, and a user's file would not.
    """
    if storage.exists(path):
        if not storage.is_file(path):
            raise _foreign_file_error(path)
        start = storage.read_range(path, 0, _SIGN_WITHIN_BYTES)
        if start and sign not in start:
            raise _foreign_file_error(path)
    storage.check_writable(path)


def check_may_overwrite_table(path: str, *headers: Sequence[str]) -> None:
    """Raises if `path` exists, is not empty, and has none of these headers exactly.

    A table of ours to which the user has added a column is theirs, and is not overwritten.
    """
    if storage.exists(path) and not any(has_header(path, header) for header in headers):
        raise _foreign_file_error(path)


def checked_output_paths(folder: str, signs: Mapping[str, bytes]) -> list[str]:
    """Returns the paths of a command's output files, after `check_may_overwrite` on each.

    `signs` maps each file's name to the bytes by which an earlier output is recognised.
    """
    if not folder:
        raise InputError("--out is empty. Give the folder to write to.")
    for name, sign in signs.items():
        check_may_overwrite(storage.join(folder, name), sign)
    return [storage.join(folder, name) for name in signs]


def _foreign_file_error(path: str) -> InputError:
    """Returns the refusal to write over a file."""
    return InputError(
        f"{path} exists and this command did not write it as it is, so it is left alone. Move it, "
        "or give another name."
    )
