"""The operations behind `storage`, for addresses such as gs://. `local_files` has the same."""

import errno
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import tensorflow as tf

join = posixpath.join
schemes = tf.io.gfile.get_registered_schemes


@contextmanager
def _os_errors() -> Iterator[None]:
    """Raises TensorFlow's errors as the OSError that a local file would give."""
    try:
        yield
    except tf.errors.OpError as error:
        missing = isinstance(error, tf.errors.NotFoundError)
        raise OSError(errno.ENOENT if missing else errno.EIO, error.message) from error


@_os_errors()
def exists(path: str) -> bool:
    return tf.io.gfile.exists(path)


@_os_errors()
def is_folder(path: str) -> bool:
    return tf.io.gfile.isdir(path)


def is_file(path: str) -> bool:
    return exists(path) and not is_folder(path)


@_os_errors()
def names_in(folder: str) -> list[str]:
    """Returns the names of the files and folders in a folder."""
    names = [name.rstrip("/") for name in tf.io.gfile.listdir(resolve(folder))]
    if folder.startswith("ram://"):  # It lists `a.b` as `.b` in the folder `a`.
        return [name for name in names if name and exists(join(folder, name))]
    return names


@_os_errors()
def move(source: str, target: str) -> None:
    """Moves a folder file by file, since not every such file system renames what it holds."""
    if not is_folder(source):
        tf.io.gfile.rename(source, target, overwrite=True)
        return
    make_folder(target)
    # Readers take a folder's JSON description as the sign that it is whole.
    for name in sorted(names_in(source), key=lambda name: name.endswith(".json")):
        move(join(source, name), join(target, name))
    remove(source)


def resolve(path: str) -> str:
    """Returns the address without a slash at its end, unless it is a bare root such as ram://."""
    return path if path.endswith("://") else path.rstrip("/")


@_os_errors()
def make_folder(folder: str) -> None:
    tf.io.gfile.makedirs(resolve(folder))


@_os_errors()
def remove(path: str) -> None:
    """Removes a file or a whole folder, if it exists."""
    with suppress(tf.errors.NotFoundError):
        if is_folder(path):
            tf.io.gfile.rmtree(path)
        else:
            tf.io.gfile.remove(path)


def remove_if_empty(folder: str) -> None:
    """Does nothing: a bucket can't check and remove in one step."""


def check_writable(path: str) -> None:
    """Does nothing: on a bucket, only a write can tell."""


@contextmanager
def reader(path: str) -> Iterator[Any]:
    with _os_errors(), tf.io.gfile.GFile(path, "rb") as file:
        yield file


@contextmanager
def writer(path: str) -> Iterator[Any]:
    """Gives a file that is open for writing."""
    with _os_errors(), tf.io.gfile.GFile(path, "wb") as file:
        file.write(b"")  # The file is made by the first write.
        yield file


def lock(path: str) -> AbstractContextManager[bool]:
    """Gives True always, since buckets have no locks."""
    return nullcontext(True)


def unused_name(stem: str, suffix: str) -> AbstractContextManager[str]:
    """Gives a random name, since no lock can tell which names are in use."""
    return nullcontext(f"{stem}.{uuid.uuid4().hex[:12]}{suffix}")
