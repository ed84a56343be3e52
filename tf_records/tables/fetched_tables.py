"""Fetches a table that is given by its address, so that it can be read as any file is."""

import shutil
import tempfile
import weakref
from pathlib import Path

from tf_records import limits
from tf_records.addresses import Address
from tf_records.errors import InputError


class FetchedTable(type(Path())):  # type: ignore[misc]  # Python 3.11 can't subclass Path itself.
    """The path of a table's temporary copy, which has the table's own file name."""

    address: Address

    def __format__(self, specification: str) -> str:
        """Has messages show the address, since the copy means nothing to the user."""
        return format(self.address, specification)


def fetched_table(address: Address) -> FetchedTable:
    """Returns the copy of the table, which is fetched once and lasts as long as `address` does."""
    if address.copy:
        return address.copy
    from tf_records.fetching.downloads import Downloads

    folder = tempfile.mkdtemp(prefix="nested-mil-table-")
    path = FetchedTable(folder, address.file_name.strip(".") or "table")
    path.address = Address(address.signed)
    weakref.finalize(path, shutil.rmtree, folder, ignore_errors=True)
    downloads = Downloads(limits.MAX_TABLE_BYTES)
    if reason := downloads.wait_for(downloads.start(address, str(path))):
        raise InputError(
            f"{address} can't be fetched: {reason}. Check that it is the address of a table, and "
            "that any signature is still valid."
        )
    address.copy = path
    return path
