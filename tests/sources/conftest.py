import openpyxl
import pytest

from tf_records.errors import InputError
from tf_records.sources import SourceOptions, read_source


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
    def read_with_options(source, need_labels=True, **options):
        return read_source(str(source), SourceOptions(**options), need_labels=need_labels)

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
