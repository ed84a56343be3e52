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
    """Removes a file or a whole folder, if it exists. A link goes, and what it points to stays."""
    with suppress(FileNotFoundError):
        if is_folder(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.remove(path)


def remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def check_writable(path: str) -> None:
    """Raises OSError unless the nearest folder that exists, at or above `path`, can be written."""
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
    """Gives a file that is open for writing, and waits until its content is on the disk."""
    with open(path, "wb") as file:
        yield file
        # Without this, a machine that loses power can keep the name and lose the content.
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def lock(path: str) -> Iterator[bool]:
    """Takes the lock at `path` for the block if it is free, and gives whether it was.

    A lock ends with its process, even one that is killed.
    But on a file system without `flock` the lock is the file's existence, and one that a process
    on another machine left behind stays until it is deleted.
    """
    held = filelock.FileLock(path, blocking=False)
    with ExitStack() as release:
        with suppress(filelock.Timeout):
            release.enter_context(held)
            release.callback(_remove_lock_file, path)
        yield held.is_locked


def _remove_lock_file(path: str) -> None:
    """Removes the lock's file just before the lock is released, so that none is left behind.

    That is safe, since filelock does not count a lock on a file that has been removed.
    """
    with suppress(OSError):
        os.remove(path)


@contextmanager
def unused_name(stem: str, suffix: str) -> Iterator[str]:
    """Gives the first of `stem` + `suffix`, `stem`.1 + `suffix`... that no running writer has.

    The name is locked during the block. A killed writer's name is thus used again, so its leftover
    files don't pile up.
    """
    with ExitStack() as locks:
        try:
            for number in itertools.count():
                name = f"{stem}.{number}{suffix}" if number else stem + suffix
                if locks.enter_context(lock(f"{name}.lock")):
                    break
        except OSError:  # Some network folders have no locks.
            name = f"{stem}.{uuid.uuid4().hex[:12]}{suffix}"
        yield name
