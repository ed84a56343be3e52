import pytest

from tests.stored_formats.examples import Example


@pytest.fixture
def example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Example(name)
