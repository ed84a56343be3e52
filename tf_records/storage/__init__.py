"""Files that appear whole or not at all, on this machine or at an address such as gs://."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from tf_records.errors import InputError
from tf_records.storage import local_files

_Value = TypeVar("_Value")

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_LOCK_FILE, _PARTIAL_SUFFIX = ".lock", ".partial"
_UNFINISHED = re.compile(r"\.lock|\..+\.partial(\.lock)?")
_LITTER = re.compile(
    r"\.ds_store|\._.*|__macosx|icon\r|\.localized|(eh)?thumbs\.db|desktop\.ini|\.directory|@eadir"
    r"|lost\+found|\.nfs[0-9a-f]+|~\$.*|\.~lock\..*#",
    re.IGNORECASE,
)


def _files(path: str) -> ModuleType:
    """The module that serves this path. Only an address imports TensorFlow."""
    if not (scheme := _SCHEME.match(path)):
        return local_files
    from tf_records.storage import remote_files

    if scheme[1] not in remote_files.schemes():
        raise InputError(
            f"{path} is at {scheme[0]}, which this TensorFlow can't read or write. Give a path on "
            "this machine (a mounted bucket will do), or a gs:// address."
        )
    return remote_files


def join(folder: str, *names: str) -> str:
    return _files(folder).join(folder, *names)


def exists(path: str) -> bool:
    return _files(path).exists(path)


def is_folder(path: str) -> bool:
    return _files(path).is_folder(path)


def is_file(path: str) -> bool:
    """False for a device or a pipe too, which reading could wait on for ever."""
    return _files(path).is_file(path)


def resolve(path: str) -> str:
    """The same place from any current folder, with no link in it and no separator at its end."""
    return _files(path).resolve(path)


def is_litter(name: str) -> bool:
    """Whether a file manager, a file server or an office program leaves this name in folders."""
    return bool(_LITTER.fullmatch(name))


def names_in(folder: str) -> list[str]:
    """What a folder holds, without litter, locks and unfinished files; nothing if it is absent."""
    if not exists(folder):
        return []
    if not is_folder(folder):
        raise InputError(f"{folder} is a file, and a folder is needed. Give another path.")
    names = _files(folder).names_in(folder)
    return sorted(name for name in names if not (is_litter(name) or _UNFINISHED.fullmatch(name)))


def files_under(folder: str) -> Iterator[str]:
    """The path of each file at any depth, from `names_in`. Each begins with `folder`."""
    for name in names_in(folder):
        path = join(folder, name)
        yield from files_under(path) if is_folder(path) else [path]


def make_folder(folder: str) -> None:
    _files(folder).make_folder(folder)


def remove(path: str) -> None:
    _files(path).remove(path)


def move(source: str, target: str) -> None:
    _files(source).move(source, target)


def check_writable(path: str) -> None:
    """Finds, before the work and without writing, what would stop a file or folder being made."""
    with explained_failures(path):
        _files(path).check_writable(path)


@contextmanager
def locked(folder: str, message_if_taken: str) -> Iterator[None]:
    """Keeps other processes out, except on a bucket. Makes the folder, and leaves it if used."""
    files, is_new = _files(folder), not exists(folder)
    with ExitStack() as held:
        if is_new:
            held.callback(files.remove_if_empty, folder)
        with explained_failures(folder):
            files.make_folder(folder)
            lock_file = join(folder, _LOCK_FILE)
            if not held.enter_context(files.lock(lock_file)):
                raise InputError(
                    f"{message_if_taken} If no such process is left on any machine, as after a "
                    f"crash on a network drive, delete {lock_file}."
                )
        yield


@contextmanager
def scratch(path: str) -> Iterator[str]:
    """Gives a hidden name beside `path` that no other writer has, and clears it afterwards."""
    files, name = _files(path), os.path.basename(path)
    folder = path.removesuffix(name)  # os.path.split would turn `ram://name` into `ram:`.
    files.make_folder(folder)
    with files.own_name(f"{folder}.{name}", _PARTIAL_SUFFIX) as partial:
        try:
            remove(partial)
            yield partial
        finally:
            with suppress(OSError):
                remove(partial)


@contextmanager
def whole_or_nothing(path: str) -> Iterator[str]:
    """Gives a name to write a file or folder under; it becomes `path` if the block ends well.

    A link stays, and what it points to is replaced.
    """
    check_writable(path)
    target = resolve(path)
    with explained_failures(path), scratch(target) as partial:
        yield partial
        move(partial, target)


@contextmanager
def explained_failures(path: str) -> Iterator[None]:
    """Gives the system's and TensorFlow's errors in writing `path` a remedy."""
    try:
        yield
    except Exception as error:
        tensorflow = sys.modules.get("tensorflow")
        if isinstance(error, OSError) and error.strerror:
            reason = error.strerror
        elif tensorflow and isinstance(error, tensorflow.errors.OpError):
            reason = error.message
        else:
            raise
        raise OSError(
            f"{path} could not be written ({reason}). Check the free space and the permissions "
            "there, then run the same command again."
        ) from error


@contextmanager
def new_file(path: str) -> Iterator[BinaryIO]:
    """Open for writing; it appears only if the block ends well."""
    with whole_or_nothing(path) as partial, _files(path).writer(partial) as file:
        yield file


def write_bytes(path: str, content: bytes) -> None:
    with new_file(path) as file:
        file.write(content)


def read_bytes(path: str) -> bytes:
    return read_range(path, 0, -1)


def read_range(path: str, offset: int, length: int) -> bytes:
    """Fewer bytes where the file ends sooner. A length of -1 reads to the end."""
    try:
        with _files(path).reader(path) as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise damaged(path, error.strerror or str(error)) from error


def write_json(path: str, value: Any) -> None:
    """Writes plain JSON values. `to_json` makes those from dataclasses."""
    text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
    # A file name that is not UTF-8 holds lone surrogates, which become JSON's \udc80 escapes.
    write_bytes(path, text.encode(errors="backslashreplace"))


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise damaged(path, str(error)) from error


def to_json(value: Any) -> Any:
    """Returns dataclasses, at any depth, as the plain values that `write_json` takes.

    msgspec only converts here, and the standard library reads and writes the text, since
    msgspec's own text has no NaN, no Infinity and no lone surrogates.
    """
    return msgspec.to_builtins(value, enc_hook=_as_builtin)


def from_json(stored: Any, value_type: type[_Value], path: str) -> _Value:
    """Returns plain JSON values as `value_type`, or raises that the file at `path` is damaged.

    Unknown keys are ignored, and a field that is absent takes its default.
    """
    try:
        return msgspec.convert(stored, value_type)
    except msgspec.ValidationError as error:
        raise damaged(path, str(error)) from error


def _as_builtin(value: Any) -> Any:
    """Converts the types that msgspec does not know."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A {type(value).__name__} can't be stored as JSON.")


def write_arrays(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_bytes(path, safetensors.numpy.save(contiguous))


def read_arrays(path: str) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load(read_bytes(path))
    except safetensors.SafetensorError as error:
        raise damaged(path, str(error)) from error


def damaged(path: str, detail: str) -> InputError:
    return InputError(
        f"{path} is missing or damaged ({detail}). Restore it from a copy, or make its folder "
        "again."
    )


def check_format_version(path: str, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(
            f"{path} has format version {found}, and this nested-mil reads up to {supported}. "
            "Upgrade nested-mil."
        )
