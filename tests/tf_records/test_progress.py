import itertools
import logging

import pytest

from tf_records import progress


@pytest.fixture
def lines(monkeypatch):
    logged, logger = [], logging.Logger("progress")
    logger.addFilter(lambda record: logged.append(record.getMessage()))
    monkeypatch.setattr(progress, "_log", logger)
    return logged


def test_long_work_gives_plain_lines_ever_more_rarely(lines, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", itertools.count().__next__)
    assert list(progress.progress(range(200), "Writing", 200, "cases")) == list(range(200))
    assert lines[0] == "Writing: 6 of 200 cases, about 0:03:14 left"
    assert [int(line.split()[1]) for line in lines] == [6, 16, 36, 76, 136, 196]


def test_a_slow_start_does_not_lengthen_the_estimate(lines, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", itertools.chain([0], itertools.count(30)).__next__)
    list(progress.progress(range(66), "Writing", 66, "cases"))
    assert lines[0] == "Writing: 6 of 66 cases, about 0:01:00 left"


def test_quick_work_shows_nothing(lines):
    assert list(progress.progress("abc", "Writing", 3, "cases")) == list("abc")
    assert lines == []


def test_a_line_gives_the_step_and_the_time_left_for_the_whole_command(lines, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", itertools.count().__next__)
    with progress.part_of(step="step 2 of 3"), progress.part_of(turns_after=2):
        list(progress.progress(range(10), "Training", 10, "steps"))
    assert lines == [
        "Training: 6 of 10 steps, about 0:00:04 left (step 2 of 3; about 0:00:24 left in all)"
    ]


def test_the_time_left_includes_what_is_expected_after_this_work(lines, monkeypatch):
    monkeypatch.setattr(progress, "monotonic", itertools.count().__next__)
    with progress.part_of(expected_end=67):
        list(progress.progress(range(10), "Features", 10, "batches"))
    assert lines == ["Features: 6 of 10 batches, about 0:00:04 left (about 0:01:00 left in all)"]
