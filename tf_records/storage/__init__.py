"""Files that appear whole or not at all, on this machine or at an address such as gs://."""

import dataclasses
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from tf_records.addresses import SCHEME
from tf_records.errors import InputError
from tf_records.storage import local_files

_Value = TypeVar("_Value")

_SCHEME = re.compile(rf"({SCHEME})://")
_LOCK_FILE = ".lock"
_PARTIAL_SUFFIX = ".partial"
# The names that `locked` and `scratch` use.
_UNFINISHED = re.compile(r"\.lock|\..+\.partial(\.lock)?")
# Litter is what file managers, file servers and office programs leave in folders.
_LITTER = re.compile(
    r"\.ds_store|\._.*|__macosx|icon\r|\.localized|(eh)?thumbs\.db|desktop\.ini|\.directory|@eadir"
    r"|lost\+found|\.nfs[0-9a-f]+|~\$.*|\.~lock\..*#",
    re.IGNORECASE,
)


def _backend(path: str) -> ModuleType:
    """Returns the module that serves this path. Only an address imports TensorFlow."""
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
    return _backend(folder).join(folder, *names)


def exists(path: str) -> bool:
    return _backend(path).exists(path)


def is_folder(path: str) -> bool:
    return _backend(path).is_folder(path)


def is_file(path: str) -> bool:
    """Whether it is a plain file: not a device or a pipe, on which reading could wait for ever."""
    return _backend(path).is_file(path)


def resolve(path: str) -> str:
    """Returns the absolute path, with no link in it and no separator at its end."""
    return _backend(path).resolve(path)


def is_litter(name: str) -> bool:
    """Whether a file manager, a file server or an office program leaves this name in folders."""
    return bool(_LITTER.fullmatch(name))


def names_in(folder: str) -> list[str]:
    """Returns a folder's sorted names, without litter or unfinished files; none if it is absent."""
    if not exists(folder):
        return []
    if not is_folder(folder):
        raise InputError(f"{folder} is a file, and a folder is needed. Give another path.")
    names = _backend(folder).names_in(folder)
    return sorted(name for name in names if not (is_litter(name) or _UNFINISHED.fullmatch(name)))


def files_under(folder: str) -> Iterator[str]:
    """Yields the path of each file at any depth, without litter or unfinished files.

    Each path starts with `folder`.
    """
    for name in names_in(folder):
        path = join(folder, name)
        if is_folder(path):
            yield from files_under(path)
        else:
            yield path


def make_folder(folder: str) -> None:
    _backend(folder).make_folder(folder)


def remove(path: str) -> None:
    """Removes a file, or a folder with all that it holds. An absent path is no error."""
    _backend(path).remove(path)


def move(source: str, target: str) -> None:
    """Renames a file or folder. A file at `target` is replaced."""
    _backend(source).move(source, target)


def check_writable(path: str) -> None:
    """Raises, before the work and without writing, if a file or folder could not be made there."""
    with explained_failures(path):
        _backend(path).check_writable(path)


@contextmanager
def locked(folder: str, message_if_taken: str) -> Iterator[None]:
    """Keeps other processes out of a folder during the block, except on a bucket.

    An absent folder is made, and is removed again if the block leaves it empty. Raises InputError
    with `message_if_taken` if another process has the lock.
    """
    backend = _backend(folder)
    with ExitStack() as held:
        if not exists(folder):
            held.callback(backend.remove_if_empty, folder)
        with explained_failures(folder):
            backend.make_folder(folder)
            lock_file = join(folder, _LOCK_FILE)
            if not held.enter_context(backend.lock(lock_file)):
                raise InputError(
                    f"{message_if_taken} If no such process is left on any machine, as after a "
                    f"crash on a network drive, delete {lock_file}."
                )
        yield


@contextmanager
def scratch(path: str) -> Iterator[str]:
    """Gives a hidden path beside `path` that no other writer has, and removes it afterwards."""
    backend = _backend(path)
    name = os.path.basename(path)
    folder = path.removesuffix(name)  # os.path.split would turn `ram://name` into `ram:`.
    backend.make_folder(folder)
    with backend.unused_name(f"{folder}.{name}", _PARTIAL_SUFFIX) as partial:
        try:
            remove(partial)  # A writer that was killed may have left it.
            yield partial
        finally:
            with suppress(OSError):
                remove(partial)


@contextmanager
def atomic_write(path: str) -> Iterator[str]:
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
    """Turns an OS or TensorFlow error in the block into an OSError on `path`, with a remedy."""
    try:
        yield
    except Exception as error:
        # Looked up and not imported: if it is not loaded, the error can't be its own.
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


def writer(path: str) -> AbstractContextManager[BinaryIO]:
    """Gives a file that is open for writing, in a folder that nobody reads until it is whole."""
    return _backend(path).writer(path)


@contextmanager
def new_file(path: str) -> Iterator[BinaryIO]:
    """Gives a file that is open for writing. It appears at `path` only if the block ends well."""
    with atomic_write(path) as partial, writer(partial) as file:
        yield file


def write_bytes(path: str, content: bytes) -> None:
    with new_file(path) as file:
        file.write(content)


def read_bytes(path: str) -> bytes:
    return read_range(path, 0, -1)


def read_range(path: str, offset: int, length: int) -> bytes:
    """Returns `length` bytes from `offset`, or fewer if the file ends. -1 reads to the end."""
    try:
        with _backend(path).reader(path) as file:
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
    """Returns a file's plain JSON values. `from_json` makes dataclasses of those."""
    return _parse_json(read_bytes(path), path)


def write_json_lines(path: str, values: Iterable[Any]) -> None:
    """Writes each plain JSON value on a line, in ASCII."""
    encoder = json.JSONEncoder(default=_as_builtin)
    with new_file(path) as file:
        for value in values:
            file.write(encoder.encode(value).encode() + b"\n")


def read_json_lines(path: str, line_type: type[_Value]) -> Iterator[_Value]:
    """Yields each line of a file as `line_type`, or raises that the file is damaged."""
    decoder = msgspec.json.Decoder(line_type)
    for line in io.BytesIO(read_bytes(path)):
        if line.isspace():
            continue
        # msgspec is several times as fast as json, but raises for NaN and lone surrogates too,
        # which are valid here. So json tries again, and decides whether the file is damaged.
        try:
            value = decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            value = from_json(_parse_json(line, path), line_type, path)
        yield value


def _parse_json(content: bytes, path: str) -> Any:
    try:
        return json.loads(content)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise damaged(path, str(error)) from error


def to_json(value: Any) -> Any:
    """Returns dataclasses, at any depth, as the plain values that `write_json` takes.

    msgspec only converts here, and the standard library reads and writes the text, since
    msgspec's own text has no NaN, no Infinity and no lone surrogates.
    """
    return msgspec.to_builtins(_with_all_fields(value), enc_hook=_as_builtin)


def from_json(stored: Any, value_type: type[_Value], path: str) -> _Value:
    """Returns plain JSON values as `value_type`, or raises that the file at `path` is damaged.

    Unknown keys are ignored, and a field that is absent takes its default.
    """
    try:
        return msgspec.convert(stored, value_type)
    except msgspec.ValidationError as error:
        raise damaged(path, str(error)) from error


def _with_all_fields(value: Any) -> Any:
    """Turns dataclasses into dicts. msgspec would skip a field that `from_json` had defaulted."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _with_all_fields(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_all_fields(item) for item in value]
    return value


def _as_builtin(value: Any) -> Any:
    """Converts the types that msgspec does not know."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    # A subclass of str, such as a table's `Number`.
    if isinstance(value, str):
        return str(value)
    raise TypeError(f"A {type(value).__name__} can't be stored as JSON.")


def write_arrays(path: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes named arrays as a safetensors file."""
    write_bytes(path, arrays_as_bytes(arrays))


def arrays_as_bytes(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Returns the content of a safetensors file of named arrays."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous)


def read_arrays(path: str) -> dict[str, np.ndarray]:
    """Returns the arrays of a safetensors file, by name."""
    try:
        return safetensors.numpy.load(read_bytes(path))
    except safetensors.SafetensorError as error:
        raise damaged(path, str(error)) from error


def damaged(path: str, detail: str) -> InputError:
    """Returns the error for a stored file that can't be read."""
    return InputError(
        f"{path} is missing or damaged ({detail}). Restore it from a copy, or make its folder "
        "again."
    )


def check_format_version(path: str, found: int, supported: int) -> None:
    """Raises InputError if a later release wrote the file."""
    if found > supported:
        raise InputError(
            f"{path} has format version {found}, and this nested-mil reads up to {supported}. "
            "Upgrade nested-mil."
        )
