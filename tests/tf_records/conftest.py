import logging

import openpyxl
import pytest

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tests.tf_records.builders import noise_photo
from tf_records.errors import InputError
from tf_records.records import Records
from tf_records.sources import SourceOptions, read_source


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
        return {name: records.read_case(index) for name, index in records.positions.items()}


@pytest.fixture
def desk(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    return Desk(tmp_path)


@pytest.fixture
def write(tmp_path):
    """Writes text, with its line ends as given, or bytes to a path below the test's folder."""

    def write_file(name, content=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read():
    def read_with_options(source, schema=None, **options):
        return read_source(str(source), SourceOptions(**options), schema)

    return read_with_options


@pytest.fixture
def refusal(read):
    """The message with which a source is refused."""

    def message(source, **options):
        with pytest.raises(InputError) as raised:
            list(read(source, **options).bags)
        return str(raised.value)

    return message


@pytest.fixture
def save_sheets(tmp_path):
    """Saves rows by sheet name as a workbook, after `change` has had the first sheet."""

    def save(change=lambda sheet: None, name="m.xlsx", **sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        change(workbook.worksheets[0])
        workbook.save(tmp_path / name)
        return tmp_path / name

    return save
