"""Appends, corrections, bad photos, new classes and refusals in any order, against a dict."""

import copy
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import nested_mil_tf as mil
from tests.commands.samples import write_rows
from tests.tf_records.builders import noise_photo
from tf_records.records import Records

# No step names the first two, so the records always have two classes.
FIRST = {"fixed a": "a", "fixed b": "b", "c0": "a", "c1": "typo"}
IDS = st.sampled_from(["c0", "c1", "c2", "c3"])
CELLS = st.fixed_dictionaries(
    {"label": st.sampled_from(["", "a", "b", "new"]), "age": st.sampled_from(["", "7", "30"])}
)
PHOTOS = st.sets(st.sampled_from(["0", "1", "2", "gone"]), min_size=1, max_size=2)
PIXELS = {
    f"{case} {n}.png": noise_photo(f"{case} {n}").content
    for case in [*FIRST, "c2", "c3"]
    for n in "012"
}


def rows_of(cases):
    return [
        {"bag_id": name, "path": path, "label": case["label"], "age": case["age"]}
        for name, case in cases.items()
        for path in sorted(case["photos"]) or [""]
    ]


def contents(records):
    names = {content: name for name, content in PIXELS.items()}
    return {
        bag.id: {
            "label": "".join(bag.targets[0] or ()),
            "age": bag.columns.get("age", ""),
            "photos": {names[photo.content] for photo in bag.photos},
        }
        for bag in map(records.read_case, range(len(records.entries)))
    }


class Weeks(RuleBasedStateMachine):
    @initialize()
    def start(self):
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        for name, content in PIXELS.items():
            (self.folder / name).write_bytes(content)
        self.first = {
            name: {"label": label, "age": "1", "photos": {f"{name} 0.png"}}
            for name, label in FIRST.items()
        }
        self.write_first(overwrite=False)

    def teardown(self):
        if hasattr(self, "scratch"):
            self.scratch.cleanup()

    def run(self, rows, options=None, **how):
        source = write_rows(self.folder / "source.csv", rows)
        mil.records(source, self.folder / "records", options, max_rejected=1, **how)

    def write_first(self, overwrite):
        self.run(
            rows_of(self.first), mil.SourceOptions(input_columns=("age",)), overwrite=overwrite
        )
        self.cases, self.history, self.splits = copy.deepcopy(self.first), {}, {}

    @rule(
        listed=st.dictionaries(IDS, st.tuples(CELLS, PHOTOS), min_size=1), overwrite=st.booleans()
    )
    def append(self, listed, overwrite):
        source = {
            name: cells | {"photos": {f"{name} {n}.png" for n in photos}}
            for name, (cells, photos) in listed.items()
        }
        after, strangers, has_photos = copy.deepcopy(self.cases), [], False
        for name, case in source.items():
            photos, old = case["photos"] & PIXELS.keys(), after.get(name)
            has_photos |= bool(photos)
            if old and photos and old["photos"] and not photos & old["photos"]:
                strangers.append(name)
                old = None
            if old:
                old |= {key: case[key] or old[key] for key in ("label", "age")}
                old["photos"] |= photos
            elif photos or case["age"]:
                after[name] = case | {"photos": photos}
        if not has_photos or (strangers and not overwrite):
            with pytest.raises(mil.InputError, match="--overwrite" if has_photos else "be used"):
                self.run(rows_of(source), append=True, overwrite=overwrite)
        else:
            self.run(rows_of(source), append=True, overwrite=overwrite)
            self.cases = after

    @rule(name=IDS, cells=CELLS, kept=st.sets(st.sampled_from(["label", "age"]), min_size=1))
    def correct(self, name, cells, kept):
        cells = {key: cells[key] for key in sorted(kept)}
        if name in self.cases:
            self.run([{"bag_id": name, **cells}], append=True)
            self.cases[name] |= {key: cell for key, cell in cells.items() if cell}
        else:
            with pytest.raises(mil.InputError, match="have no case"):
                self.run([{"bag_id": name, **cells}], append=True)

    @rule(overwrite=st.booleans())
    def repeat_the_first_command(self, overwrite):
        if overwrite or self.cases == self.first:
            self.write_first(overwrite)
        else:
            with pytest.raises(mil.InputError, match="--overwrite"):
                self.write_first(overwrite)

    @invariant()
    def the_records_hold_the_dict_and_every_earlier_state(self):
        records = Records(str(self.folder / "records"))
        assert contents(records) == self.cases
        labels = {case["label"] for case in self.cases.values()} - {""}
        assert sorted(records.schema.target.classes) == sorted(labels)
        for entry in records.entries:
            assert self.splits.setdefault(entry.id, entry.split) == entry.split
        self.history.setdefault(records.info.fingerprint, copy.deepcopy(self.cases))
        for mark, cases in self.history.items():
            assert contents(Records(records.folder, mark)) == cases


TestWeeks = Weeks.TestCase
TestWeeks.settings = settings(
    max_examples=10,
    stateful_step_count=10,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
