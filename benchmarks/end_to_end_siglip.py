"""From Listings' photos to the test cases' categories with SigLIP 2. Neither side has columns."""

from benchmarks.benchmark import Conditions, Row
from benchmarks.end_to_end import compare
from benchmarks.manifests import read_cases, read_manifest


def run(conditions: Conditions) -> list[Row]:
    """Compares `quick` with a script, as `end_to_end` does on Shapes."""
    cases = read_cases(conditions.listings)[["bag_id", "category", "group", "split"]]
    photos = read_manifest(conditions.listings).merge(cases).rename(columns={"category": "label"})
    return compare(conditions, photos, "siglip2_base", side=224, goal=2)
