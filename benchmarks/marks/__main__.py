"""Trains with the defaults, and prints how well test cases' marks are found and placed."""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.metrics import average_precision_score

import nested_mil_tf as mil
from benchmarks.manifests import read_manifest, write_manifest
from benchmarks.marks.made_up import write_cases
from benchmarks.measuring import separate_process

_MADE_UP_CASES = 90
_PHOTOS_OF_A_LARGE_CASE = 20


def main() -> None:
    """Runs `records`, `train` and `predict --explain` in the given folder, and prints figures."""
    parser = argparse.ArgumentParser("python -m benchmarks.marks", description=__doc__)
    parser.add_argument("out", type=Path, help="a folder to work in")
    parser.add_argument(
        "--data",
        type=Path,
        help="has manifest.csv, boxes.csv, and cases.csv with split and state; by default made up",
    )
    parser.add_argument("--without_boxes", action="store_true", help="keep them from training")
    arguments = parser.parse_args()
    out = arguments.out
    data = arguments.data or out / "data"
    if not data.exists():
        write_cases(data, _MADE_UP_CASES)
    boxes_path = None if arguments.without_boxes else str(data / "boxes.csv")
    cases_path = str(data / "cases.csv")
    reading = mil.SourceOptions(cases=cases_path, label_column="state", boxes=boxes_path)
    mil.records(data / "manifest.csv", out / "records", reading)
    mil.train(out / "records", out / "run")

    test_cases = pd.read_csv(cases_path, dtype=str).query("split == 'test'")
    test_photos = read_manifest(data / "manifest.csv").merge(test_cases[["bag_id"]])
    source = write_manifest(test_photos, out / "test.csv")
    mil.predict(source, out / "answers.csv", run=out / "run", explain=True)
    boxes = read_manifest(data / "boxes.csv")
    (marked_label,) = boxes["label"].unique()
    _print_average_precision(out, test_cases, marked_label)
    _print_placement(out, boxes.merge(test_photos))
    _print_memory(out, test_photos)


def _print_average_precision(out: Path, cases: pd.DataFrame, marked_label: str) -> None:
    """Prints how well the answers rank the marked cases above the others."""
    answers = cases.merge(pd.read_csv(out / "answers.csv", dtype={"bag_id": str}), on="bag_id")
    is_marked = answers["state"] == marked_label
    precision = average_precision_score(is_marked, answers[f"p_{marked_label}"])
    print(f"Average precision {precision:.3f}, on {is_marked.sum()} marked of {len(answers)}")


def _print_placement(out: Path, boxes: pd.DataFrame) -> None:
    """Prints in how many cases the evidence's region is on a photo with a box, and touches it."""
    evidence = pd.read_csv(out / "answers.evidence.csv", dtype={"bag_id": str})
    regions = evidence[evidence["kind"] == "region"]
    pairs = regions.merge(boxes, left_on="instance", right_on="path", suffixes=("", "_of_box"))

    def box_edge(edge: str, photo_side: str) -> pd.Series:
        """Returns an edge as a share of the photo's side, as the regions' edges are."""
        return pairs[edge].astype(float) / pairs[photo_side].astype(float)

    is_touching = (
        (pairs["left"] <= box_edge("xmax", "photo_width"))
        & (pairs["right"] >= box_edge("xmin", "photo_width"))
        & (pairs["top"] <= box_edge("ymax", "photo_height"))
        & (pairs["bottom"] >= box_edge("ymin", "photo_height"))
    )
    print(
        f"A region is drawn on the right photo of {pairs['bag_id'].nunique()}, and touches a true "
        f"box in {pairs[is_touching]['bag_id'].nunique()}"
    )


def _print_memory(out: Path, photos: pd.DataFrame) -> None:
    """Prints the peak memory of answering and explaining one case of many photos."""
    one_case = photos.head(_PHOTOS_OF_A_LARGE_CASE).assign(bag_id="large")
    source = write_manifest(one_case, out / "large.csv")
    with separate_process("benchmarks.marks.memory:peak_of_explaining", source, out) as work:
        gigabytes = work() / 2**30
    print(f"A case of {len(one_case)} photos is answered and explained in {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
