"""Fetches files side by side, tries again after passing faults, and tells when a host is down."""

import asyncio
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, wait

from tf_records.addresses import Address
from tf_records.fetching import file_systems
from tf_records.fetching.file_systems import SCHEMES, Cause, Fault, Getter
from tf_records.limits import MEGABYTE

# An attempt has timed out unless so many more bytes arrive within so many seconds. That ends one
# that trickles as well as one that is silent, and lets a large file take its time.
_PROGRESS_BYTES = 16 * 1024
_PROGRESS_SECONDS: float = 10
_SECONDS_BEFORE_RETRIES = (0.5, 2)
_LONGEST_WAIT_SECONDS = 30
# A host is down once so many files have failed every attempt, and it has answered for no other.
_FAILURES_OF_A_HOST_THAT_IS_DOWN = 8


class _TooLarge(Exception):
    """Stops a download that has passed its limit."""


class _Watch:
    """The fsspec callback that holds one attempt to its limits on size and time."""

    def __init__(self, most_bytes: int, timeout: asyncio.Timeout) -> None:
        self._most_bytes = most_bytes
        self._timeout = timeout
        self._received = 0
        self._next_step = _PROGRESS_BYTES

    def set_size(self, declared: int | None) -> None:
        if declared and declared > self._most_bytes:
            raise _TooLarge

    def relative_update(self, byte_count: int) -> None:
        """Counts the bytes that were written, after any decompression."""
        self._received += byte_count
        if self._received > self._most_bytes:
            raise _TooLarge
        if self._received >= self._next_step:
            self._next_step = self._received + _PROGRESS_BYTES
            self._timeout.reschedule(asyncio.get_running_loop().time() + _PROGRESS_SECONDS)


class Downloads:
    """The downloads of one pass over a source. They run on fsspec's event loop, in its thread."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._getters: dict[str, Getter] = {}
        self._room = asyncio.Semaphore(file_systems.SIDE_BY_SIDE)
        self._answers: Counter[str] = Counter()
        """How often each host has given a file, or said why not."""
        self._failures: Counter[str] = Counter()
        """How many files each host has failed to answer for, since its last answer."""
        self._failed: Future[str | None] = Future()
        """Holds the first error that ends the pass, so that no other download is waited for."""

    def start(self, address: Address, path: str) -> Future[str | None]:
        """Starts to copy a file to `path`. Give the result to `wait_for`."""
        if address.scheme not in SCHEMES:
            refusal: Future[str | None] = Future()
            refusal.set_result(f"not at an address that is fetched ({'://, '.join(SCHEMES)}://)")
            return refusal
        if address.scheme not in self._getters:
            self._getters[address.scheme] = file_systems.getter_for(address)
        from fsspec.asyn import get_loop

        return asyncio.run_coroutine_threadsafe(self._download(address, path), get_loop())

    def wait_for(self, download: Future[str | None]) -> str | None:
        """Returns why the file could not be fetched, or None once it is there.

        Raises:
            ConnectionError: the host of this or any other download is down.
        """
        wait([download, self._failed], return_when=FIRST_COMPLETED)
        return (self._failed if self._failed.done() else download).result()

    async def _download(self, address: Address, path: str) -> str | None:
        """Waits its turn and fetches the file, unless an error has ended the pass."""
        try:
            async with self._room:
                if not self._failed.done():
                    return await self._try_and_retry(address, path)
        except Exception as error:
            if not self._failed.done():
                # The libraries' errors behind it may quote the signed address.
                error.__context__ = None
                self._failed.set_exception(error)
        return None

    async def _try_and_retry(self, address: Address, path: str) -> str | None:
        """Returns the reason for the last attempt's failure, or None if one succeeded."""
        host = address.host
        answers_before = self._answers[host]
        fault = await self._attempt(address, path)
        for seconds in _SECONDS_BEFORE_RETRIES:
            if fault and fault.cause != Cause.FILE:
                await asyncio.sleep(min(max(seconds, fault.wait), _LONGEST_WAIT_SECONDS))
                fault = await self._attempt(address, path)
        if not fault or fault.cause == Cause.FILE:
            self._answers[host] += 1
            self._failures[host] = 0
            return fault.reason if fault else None

        if self._answers[host] == answers_before:
            self._failures[host] += 1
        has_gone_quiet = self._failures[host] >= _FAILURES_OF_A_HOST_THAT_IS_DOWN
        if has_gone_quiet or fault.cause == Cause.NO_CONNECTION:
            raise ConnectionError(
                f"{host} seems to be down ({fault.reason}, for {address}). Check the address and "
                "the network, then run the same command again. If that host is gone for good, "
                "remove its rows."
            )
        return fault.reason

    async def _attempt(self, address: Address, path: str) -> Fault | None:
        get = self._getters[address.scheme]
        try:
            async with asyncio.timeout(_PROGRESS_SECONDS) as timeout:
                await get(address, path, _Watch(self._most_bytes, timeout))
        except _TooLarge:
            return Fault(f"too large (over {self._most_bytes // MEGABYTE:,} MB)")
        except Exception as error:  # Each library has its own types of exception.
            return file_systems.fault_in(error, address)
        return None
