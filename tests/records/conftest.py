import logging

import pytest

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tests.records.builders import noise_photo
from tf_records.records import Records


class Desk:
    """A folder in which a user makes records and appends to them."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "records"

    def photo(self, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(noise_photo(name).content)
        return name

    def rows(self, numbers, **cells):
        return [
            {"bag_id": f"c{n}", "path": self.photo(f"p{n}.png"), "label": "ab"[n % 2], **cells}
            for n in numbers
        ]

    def table(self, rows, name="table.csv"):
        return str(write_rows(self.folder / name, rows))

    def write(self, source, append=False, overwrite=False, stored_size=None, **options):
        source = self.table(source) if isinstance(source, list) else self.folder / source
        how = {"append": append, "overwrite": overwrite, "stored_size": stored_size}
        mil.records(source, self.out, mil.SourceOptions(**options), **how)
        return self.cases()

    def append(self, source, **options):
        return self.write(source, append=True, **options)

    @property
    def records(self):
        return Records(str(self.out))

    def cases(self):
        records = self.records
        return {name: records.whole(at) for name, at in records.positions.items()}


@pytest.fixture
def desk(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    return Desk(tmp_path)
