"""Writes a copy of a manifest in which two cases in five lack one of their views.

    python -m benchmarks.missing_views MANIFEST COPY

Three bags in five are then complete, as in the nested paper's first data set.
"""

import sys
from pathlib import Path

from benchmarks.manifests import read_manifest, some_bags, write_manifest

_INCOMPLETE_SHARE = 0.4


def main(manifest: Path, copy: Path) -> None:
    """Takes a manifest of complete cases. The same views are removed on every run."""
    photos = read_manifest(manifest)
    incomplete_count = round(_INCOMPLETE_SHARE * photos["bag_id"].nunique())
    views = some_bags(photos, incomplete_count)[["bag_id", "sub_bag"]].drop_duplicates()
    removed_views = views.groupby("bag_id").sample(1, random_state=0)
    removed_views = removed_views.set_index("bag_id")["sub_bag"]
    is_removed = photos["sub_bag"] == photos["bag_id"].map(removed_views)
    write_manifest(photos[~is_removed], copy)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
