"""The operations behind `storage`, for paths on this machine. `remote_files` has the same."""

import errno
import itertools
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

import filelock

join = os.path.join
exists = os.path.exists
is_folder = os.path.isdir
is_file = os.path.isfile
names_in = os.listdir
move = os.replace
resolve = os.path.realpath


def make_folder(folder: str) -> None:
    os.makedirs(resolve(folder), exist_ok=True)


def remove(path: str) -> None:
    """Of a link, only the link."""
    with suppress(FileNotFoundError):
        (shutil.rmtree if is_folder(path) and not os.path.islink(path) else os.remove)(path)


def remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def check_writable(path: str) -> None:
    nearest = resolve(path)
    if exists(path) and not is_folder(path):
        if not is_file(path):
            raise OSError(errno.EINVAL, "it is a device or a pipe")
        nearest = os.path.dirname(nearest)
    while not os.path.lexists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    if not is_folder(nearest):
        raise OSError(errno.ENOTDIR, f"{nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise OSError(errno.EACCES, f"{nearest} is read-only")


def reader(path: str) -> BinaryIO:
    return open(path, "rb")


@contextmanager
def writer(path: str) -> Iterator[BinaryIO]:
    with open(path, "wb") as file:
        yield file
        # Without this, a machine that loses power can keep the name and lose the content.
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def lock(path: str) -> Iterator[bool]:
    """Gives whether the lock was free. It ends with the process, even one that is killed.

    On a file system without `flock` the file itself is the lock, and another machine's stays.
    """
    held = filelock.FileLock(path, blocking=False)
    with ExitStack() as release:
        with suppress(filelock.Timeout):
            release.enter_context(held)
            release.callback(_remove_lock_file, path)
        yield held.is_locked


def _remove_lock_file(path: str) -> None:
    # While it is still held: filelock does not accept a lock on a file that has been removed.
    with suppress(OSError):
        os.remove(path)


@contextmanager
def own_name(stem: str, suffix: str) -> Iterator[str]:
    """The first name that no living writer has, so that what a killed one left is written over."""
    with ExitStack() as locks:
        try:
            names = (f"{stem}.{n}{suffix}" if n else stem + suffix for n in itertools.count())
            name = next(name for name in names if locks.enter_context(lock(f"{name}.lock")))
        except OSError:  # Some network folders have no locks.
            name = f"{stem}.{uuid.uuid4().hex[:12]}{suffix}"
        yield name
