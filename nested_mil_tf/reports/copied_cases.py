"""Cases that are copies of one another, and yet have different recorded answers."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from nested_mil_tf.reports.findings import CONFLICTING_COPIES, REUSED_PHOTO, Finding
from nested_mil_tf.reports.stored_cases import recorded_answer
from tf_records.records import Entry, Records
from tf_records.splitting.groups import stock_photos


def conflicting_copies(
    targets: Mapping[str, Records], findings: Sequence[Finding]
) -> list[Finding]:
    """Holds each copy's answer against that of the first copy that has one, for each target.

    The reused photos among the `findings` show the copies whose photos were edited.
    """
    records = next(iter(targets.values()))
    pairs = _by_photos(records, findings) if records.holds_photos else _by_vectors(records)
    copies = DisjointSet()
    for pair in pairs:
        for bag in pair:
            copies.add(bag)
        copies.merge(*pair)
    conflicts = []
    for bags in sorted(map(sorted, copies.subsets())):
        for name, view in targets.items():
            answered = [bag for bag in bags if view.entries[bag].has_target]
            for bag in answered[1:]:
                first, copy = view.entries[answered[0]], view.entries[bag]
                if recorded_answer(copy) != recorded_answer(first):
                    score = _share_of_equal_cells(first, copy)
                    conflicts.append(
                        Finding(CONFLICTING_COPIES, bag, score, other_case=first.id, target=name)
                    )
    return conflicts


def _share_of_equal_cells(first: Entry, second: Entry) -> float:
    """Two cases that also agree in their columns are the more surely one."""
    names = {*first.columns, *second.columns}
    equal = sum(first.columns.get(name) == second.columns.get(name) for name in names)
    return equal / len(names) if names else 1.0


def _by_photos(records: Records, findings: Sequence[Finding]) -> Iterator[tuple[int, int]]:
    """Yields the pairs in which at least half of one case's photos are also the other's."""
    stock = stock_photos(records.entries)
    hashes = [set(entry.photo_hashes) for entry in records.entries]
    reused = Counter[tuple[int, int]]()
    for finding in findings:
        other = records.positions.get(finding.other_case)
        if finding.kind == REUSED_PHOTO and other not in (None, finding.bag):
            reused[min(finding.bag, other), max(finding.bag, other)] += 1
    candidates, first_holders = set(reused), dict[str, int]()
    for bag, of_bag in enumerate(hashes):
        holders = {first_holders.setdefault(digest, bag) for digest in of_bag - stock}
        candidates.update((holder, bag) for holder in holders - {bag})
    for first, second in candidates:
        identical = hashes[first] & hashes[second]
        # A stock picture, such as "no photo", makes no two cases the same.
        shared = max(len(identical), reused[first, second]) - len(identical & stock)
        fewest = min(len(hashes[first] - stock), len(hashes[second] - stock))
        if 0 < fewest <= 2 * shared:
            yield first, second


def _by_vectors(records: Records) -> Iterator[tuple[int, int]]:
    """Yields the pairs with the same vectors, in any order, and the same columns."""
    firsts: dict[bytes, int] = {}
    for bag, entry in enumerate(records.entries):
        parts = records.read(bag).vectors
        rows = sorted((part.sub_bag, row.tobytes()) for part in parts for row in part.values)
        content = hashlib.sha256(repr((rows, sorted(entry.columns.items()))).encode()).digest()
        if rows and firsts.setdefault(content, bag) != bag:
            yield firsts[content], bag
