"""What the tests of the queue and of forgetting share: claims with two targets, and reviewers."""

from contextlib import contextmanager

import numpy as np
from fastapi.testclient import TestClient

import nested_mil_tf as mil
from nested_mil_tf.serving.options import ReviewOptions
from nested_mil_tf.serving.review_app import make_app
from tests.commands import samples
from tests.nested_mil_tf.review.photos import scene

READING = mil.SourceOptions(label_column="damage", value_column="cost", input_columns=("garage",))
TRAINING = mil.TrainOptions(**samples.FROZEN, **samples.LINEAR_PROBE)


def claim(folder, number, side=64, **changes):
    """Writes the two photos of a claim, and returns its rows. Its id and its garage are its own."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(number)
    cells = {
        "bag_id": f"claim{number:03d}x",
        "garage": f"garage{number:03d}x",
        "damage": ("dent", "crack")[number % 2],
        "cost": 1000.25 + 300 * (number % 2) + number,
    }
    rows = []
    for view in ("front", "side"):
        path = folder / f"{cells['bag_id']}_{view}.jpg"
        scene(random, (1.3, 0.7, 0.7) if number % 2 else (0.7, 0.7, 1.3), side=side).save(path)
        rows.append(cells | {"sub_bag": view, "path": path} | changes)
    return rows


def claims(folder, numbers, name="claims.csv", **changes):
    rows = [row for number in numbers for row in claim(folder, number, **changes)]
    return samples.write_rows(folder / name, rows)


class Reviewer:
    """Uses the routes as the page's script does."""

    def __init__(self, client, name):
        self.client = client
        self.name = name

    def post(self, route, **body):
        return self.client.post(
            f"/api/{route}", json={"reviewer": self.name, "tab": self.name, **body}
        )

    def next(self, **body):
        return self.post("next", **body).raise_for_status().json()["case"]

    def decide(self, case, *answers, verdict="answered", note=""):
        body = {"version": case["version"], "verdict": verdict, "answers": answers, "note": note}
        return self.post(f"cases/{case['number']}/decision", **body)

    def decide_all(self, *answers, **remark):
        """Returns the cases as they are once decided, by id."""
        decided = {}
        while case := self.next():
            decided[case["id"]] = self.decide(case, *answers, **remark).json()["case"]
        return decided


@contextmanager
def reviewers(memory, *names, **options):
    """Yields a reviewer of each name, at one server that runs in this process."""
    app = make_app(ReviewOptions(memory=str(memory), **options))
    with TestClient(app, base_url="http://localhost") as client:
        yield [Reviewer(client, name) for name in names]
