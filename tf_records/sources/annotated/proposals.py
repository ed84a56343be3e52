"""The user's own candidate regions: a table with one row a region, for any source of photos."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tf_records.bag import Bag, LazyBags, LeftOut, Photo, Source
from tf_records.errors import listing
from tf_records.sources.annotated.region_table import RegionTable
from tf_records.tables.memory_table import MemoryTable


def with_proposals(source: Source, path: Path | MemoryTable, encoding: str | None = None) -> Source:
    table = RegionTable(path, "proposals", encoding, labelled=False)

    def attach(photo: Photo) -> Photo:
        if not (regions := table.of_photo(photo)):
            return photo
        size = photo.annotated_size or regions.size
        return replace(photo, proposals=regions.corners, annotated_size=size)

    def bags() -> Iterator[Bag]:
        return (replace(bag, photos=tuple(map(attach, bag.photos))) for bag in source.bags)

    bag_count, matched, without = 0, 0, []
    for bag in bags():
        bag_count += 1
        matched += sum(photo.proposals is not None for photo in bag.photos)
        without += [photo for photo in bag.photos if photo.proposals is None]
    names = [photo.name for photo in without]
    table.check_was_used(names)
    reason = f"its photo has no row in {path.name}"
    left_out = [LeftOut("proposal list", photo.name, photo.origin, reason) for photo in without]
    warnings = table.warnings
    if without:
        warnings += (f"Photos with no proposals in {path.name}: {listing(names)}.",)
    return replace(
        source,
        bags=LazyBags(bags, bag_count),
        notes=(*source.notes, f"{table.description}: proposals for {matched:,} photos."),
        warnings=(*source.warnings, *warnings),
        left_out=(*source.left_out, *table.left_out("proposal list"), *left_out),
    )
