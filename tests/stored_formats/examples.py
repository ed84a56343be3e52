"""The examples in tests/stored, used through the public API alone."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import nested_mil_tf as mil
from tests.commands.samples import probabilities, read_rows

STORED = Path(__file__).parents[1] / "stored"
_NAMES = sorted(p.parent.relative_to(STORED).as_posix() for p in STORED.glob("*/*/metrics.json"))
FINISHED = [name for name in _NAMES if (STORED / name / "run" / "training.json").exists()]
UNFINISHED = [name for name in _NAMES if name not in FINISHED]
EXPORTED = [name for name in _NAMES if (STORED / name / "saved_model").exists()]
EXPORTED_LIGHT = [name for name in _NAMES if (STORED / name / "lite").exists()]
TOLERANCE = 1e-4
# Training steps magnify the differences between processors.
RESUMED_TOLERANCE = 1e-3
# A stopped run's linear probes are solved again, and today's solver stops at another point.
SOLVED_AGAIN_TOLERANCE = 1e-2
_REVIEW_COLUMNS = ("review", "review_reason", "reused_from", "ask_for")
_ANSWERS_OF = {"run": "predictions", "saved_model": "exported", "lite": "lite"}
_THOUSAND = 1000  # The stored amounts are about this large.


def slow_except(names, *everyday):
    return [pytest.param(n, marks=() if n in everyday else pytest.mark.slow) for n in names]


class Example:
    """A copy in the working folder, since a run names its records and preset by relative paths."""

    def __init__(self, name):
        self.folder = shutil.copytree(STORED / name, Path(Path(name).name))
        self.run = self.folder / "run"
        started = json.loads((self.run / "run.json").read_text())
        self.options = mil.TrainOptions(**started["options"])
        self.fingerprint = started["records"]["fingerprint"]
        self.source = Path("sources", Path(started["records"]["paths"][0]).parent.name)
        for shared in (self.source, "presets", "plans"):
            if (stored := (STORED / name).parent / shared).exists():
                shutil.copytree(stored, shared)

    def resume(self):
        """On the records as the run knew them: some had appends after it."""
        path = self.source / "records" / "records.json"
        described = json.loads(path.read_text())
        earlier = described.get("earlier", [])
        fingerprints = [stage["fingerprint"] for stage in earlier]
        if self.fingerprint in fingerprints:
            stage_number = fingerprints.index(self.fingerprint)
            path.write_text(
                json.dumps(described | earlier[stage_number] | {"earlier": earlier[:stage_number]})
            )
        mil.train(path.parent, self.run, self.options)

    def predict(self, kind="run", explain=False, name="predictions"):
        # A trained model holds its backbone.
        shutil.rmtree("presets", ignore_errors=True)
        proposals = self.source / "proposals.csv"
        options = mil.SourceOptions(proposals=str(proposals) if proposals.exists() else None)
        out = Path(f"{name}.csv")
        model = {"run" if kind == "run" else "saved_model": self.folder / kind}
        mil.predict(self.source / "cases.csv", out, options, explain=explain, **model)
        return out

    def assert_stored_answers(self, kind="run"):
        has_answers = (self.folder / f"{_ANSWERS_OF[kind]}.csv").exists()
        name = _ANSWERS_OF[kind] if has_answers else "predictions"
        answers = self.predict(kind, explain=True, name=name)
        # Answers that barely varied would match the stored ones whatever the weights were.
        assert np.ptp(estimates(answers), axis=0).min() > 0.5
        for table in (f"{name}.csv", f"{name}.evidence.csv"):
            now, then = read_rows(table), read_rows(self.folder / table)
            if not has_answers:
                now, then = _without_reuse(now), _without_reuse(then)
            assert_same_table(now, then, TOLERANCE)

    def change_in_scores(self):
        """A run that ends now gets today's calibration, which is a straight line for each class.

        This is the share of a class's spread that no such line explains, at worst.
        """
        now, then = _logits(self.predict()), _logits(self.folder / "predictions.csv")
        pairs = zip(now.T, then.T, strict=True)
        # A model that fell back on a constant answer agrees with nothing.
        agreement = [
            np.corrcoef(*pair)[0, 1] if np.ptp(pair, axis=1).all() else 0 for pair in pairs
        ]
        return np.sqrt(1 - np.clip(agreement, 0, 1) ** 2).max()

    def largest_change(self):
        """Returns how far any estimate now lies from the stored one."""
        stored = estimates(self.folder / "predictions.csv")
        return np.abs(estimates(self.predict()) - stored).max()


def estimates(path):
    """Every target's probabilities, or its amount in thousands."""
    rows = read_rows(path)
    names = [name for name in rows[0] if re.fullmatch(r"(\w+\.)?(p_.*|value)", name)]
    units = [_THOUSAND if name.endswith("value") else 1 for name in names]
    return np.array([[float(row[name]) for name in names] for row in rows]) / units


def _logits(path):
    chances = probabilities(path)
    if np.allclose(chances.sum(axis=1), 1, atol=TOLERANCE):
        return np.log(chances) - np.log(chances).mean(axis=1, keepdims=True)
    return np.log(chances / (1 - chances))


def _without_review(row):
    return {name: cell for name, cell in row.items() if name not in _REVIEW_COLUMNS}


def _without_reuse(rows):
    """An export has no index of the training photos, so it can't know the case named `copy`."""
    kept = [row for row in rows if row.get("kind") != "reused_photo"]
    return [_without_review(row) if row["bag_id"] == "copy" else row for row in kept]


def assert_same_table(now, then, tolerance):
    """Later releases may add columns, and draw regions for a model that had none."""
    if not any(row.get("kind") == "region" for row in then):
        now = [row for row in now if row.get("kind") != "region"]
    assert len(now) == len(then)
    for row, stored in zip(_reuse_by_name(now), _reuse_by_name(then), strict=True):
        expected = pytest.approx(_values(stored, stored), abs=tolerance)
        assert _values(row, stored) == expected


def _reuse_by_name(rows):
    """Two copies that are about equally sure may be listed either way round."""
    return sorted(
        rows, key=lambda row: row["instance"] if row.get("kind") == "reused_photo" else ""
    )


def _values(row, columns):
    is_evidence_of_amount = row.get("label", "").endswith("value")
    values = {}
    for name in columns:
        plain = name.rpartition(".")[2]
        if not row[name]:
            values[name] = ""
        elif plain.startswith("value") or (plain == "effect" and is_evidence_of_amount):
            values[name] = float(row[name]) / _THOUSAND
        elif plain.startswith("p_") or plain in ("confidence", "effect"):
            values[name] = float(row[name])
        else:
            values[name] = row[name]
    return values
