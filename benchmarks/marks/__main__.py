"""Trains with the defaults, and prints how well test cases' marks are found and placed."""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.metrics import average_precision_score

import nested_mil_tf as mil
from benchmarks.manifests import read_manifest, write_manifest
from benchmarks.marks.made_up import write_cases
from benchmarks.processes import own_process

_MADE_UP_CASES, _PHOTOS_OF_A_LARGE_CASE = 90, 20


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.marks", description=__doc__)
    parser.add_argument("out", type=Path, help="a folder to work in")
    parser.add_argument(
        "--data",
        type=Path,
        help="has manifest.csv, boxes.csv, and cases.csv with split and state; by default made up",
    )
    parser.add_argument("--without_boxes", action="store_true", help="keep them from training")
    arguments = parser.parse_args()
    out, data = arguments.out, arguments.data or arguments.out / "data"
    if not data.exists():
        write_cases(data, _MADE_UP_CASES)
    boxes = None if arguments.without_boxes else str(data / "boxes.csv")
    reading = mil.SourceOptions(cases=str(data / "cases.csv"), label_column="state", boxes=boxes)
    mil.records(data / "manifest.csv", out / "records", reading)
    mil.train(out / "records", out / "run")

    cases = pd.read_csv(data / "cases.csv", dtype=str).query("split == 'test'")
    photos = read_manifest(data / "manifest.csv").merge(cases[["bag_id"]])
    source = write_manifest(photos, out / "test.csv")
    mil.predict(source, out / "answers.csv", run=out / "run", explain=True)
    _print_figures(out, cases, photos, read_manifest(data / "boxes.csv"))
    _print_memory(out, photos)


def _print_figures(
    out: Path, cases: pd.DataFrame, photos: pd.DataFrame, boxes: pd.DataFrame
) -> None:
    (label,) = boxes["label"].unique()
    answers = cases.merge(pd.read_csv(out / "answers.csv", dtype={"bag_id": str}), on="bag_id")
    is_marked = answers["state"] == label
    precision = average_precision_score(is_marked, answers[f"p_{label}"])
    print(f"Average precision {precision:.3f}, on {is_marked.sum()} marked of {len(answers)}")

    evidence = pd.read_csv(out / "answers.evidence.csv", dtype={"bag_id": str})
    drawn = evidence[evidence["kind"] == "region"]
    pairs = drawn.merge(
        boxes.merge(photos), left_on="instance", right_on="path", suffixes=("", "_")
    )
    x0, x1 = (pairs[n].astype(float) / pairs["photo_width"].astype(float) for n in ("xmin", "xmax"))
    y0, y1 = (pairs[n].astype(float) / pairs["photo_height"].astype(int) for n in ("ymin", "ymax"))
    across = (pairs["left"] <= x1) & (pairs["right"] >= x0)
    touching = pairs[across & (pairs["top"] <= y1) & (pairs["bottom"] >= y0)]
    print(
        f"A region is drawn on the right photo of {pairs['bag_id'].nunique()}, and touches a true "
        f"box in {touching['bag_id'].nunique()}"
    )


def _print_memory(out: Path, photos: pd.DataFrame) -> None:
    one_case = photos.head(_PHOTOS_OF_A_LARGE_CASE).assign(bag_id="large")
    source = write_manifest(one_case, out / "large.csv")
    with own_process("benchmarks.marks.memory:peak_of_explaining", source, out) as work:
        peak = work()
    print(f"A case of {len(one_case)} photos is answered and explained in {peak:.2f} GB")


if __name__ == "__main__":
    main()
