"""Finds cases that are copies of one another, and yet have different recorded answers."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from nested_mil_tf.reports.audit.findings import CONFLICTING_COPIES, REUSED_PHOTO, Finding
from nested_mil_tf.reports.stored_cases import recorded_answer
from tf_records.records import Entry, Records
from tf_records.records.groups import bags_by_repeated_photo, stock_photos

_Pair = tuple[int, int]
"""The positions of two cases in the records, the lower first."""


def conflicting_copies(
    targets: Mapping[str, Records], findings: Sequence[Finding]
) -> list[Finding]:
    """Returns a finding for each copy whose answer differs from that of the first copy with one.

    Args:
        targets: by each target's name, the same records with that target alone.
        findings: what the audit has found so far. Its reused photos show the copies whose photos
            were edited.
    """
    any_records = next(iter(targets.values()))
    conflicts: list[Finding] = []
    for copies in _sets_of_copies(any_records, findings):
        for name, records in targets.items():
            conflicts += _conflicts_among(copies, records, name)
    return conflicts


def _conflicts_among(copies: list[int], records: Records, target_name: str) -> Iterator[Finding]:
    """Yields those of the `copies` whose answer to one target differs from the first one's."""
    labelled = [bag for bag in copies if records.entries[bag].has_target]
    for bag in labelled[1:]:
        first = records.entries[labelled[0]]
        copy = records.entries[bag]
        if recorded_answer(copy) != recorded_answer(first):
            # The more of their columns agree too, the likelier it is that they are the same case.
            score = _share_of_equal_cells(first, copy)
            yield Finding(CONFLICTING_COPIES, bag, score, other_case=first.id, target=target_name)


def _share_of_equal_cells(first: Entry, second: Entry) -> float:
    """Returns the share of the columns filled in either case that are equal in both; 1 if none."""
    names = {*first.columns, *second.columns}
    equal_count = sum(first.columns.get(name) == second.columns.get(name) for name in names)
    return equal_count / len(names) if names else 1.0


def _sets_of_copies(records: Records, findings: Sequence[Finding]) -> list[list[int]]:
    """Returns the sorted positions of each set of copies. A copy of a copy is in the same set."""
    if records.holds_photos:
        pairs = _pairs_sharing_photos(records, findings)
    else:
        pairs = _pairs_with_equal_vectors(records)
    # Cases that are copies of one another share one set object.
    copies_of: dict[int, set[int]] = {}
    for pair in pairs:
        smaller, larger = sorted((copies_of.setdefault(bag, {bag}) for bag in pair), key=len)
        if smaller is not larger:
            larger |= smaller
            copies_of |= dict.fromkeys(smaller, larger)
    distinct_sets = {id(copies): copies for copies in copies_of.values()}
    return sorted(sorted(copies) for copies in distinct_sets.values())


def _pairs_sharing_photos(records: Records, findings: Sequence[Finding]) -> Iterator[_Pair]:
    """Yields the pairs of cases in which at least half of one's photos are also the other's."""
    # A stock picture, such as "no photo", makes no two cases the same.
    stock = stock_photos(records.entries)
    reuse_counts = _count_reused_photos(records, findings)

    candidates = set(reuse_counts)
    for photo_hash, (earliest, *others) in bags_by_repeated_photo(records.entries).items():
        if photo_hash not in stock:
            candidates.update((earliest, bag) for bag in others)

    for first, second in candidates:
        hashes = {bag: set(records.entries[bag].photo_hashes) for bag in (first, second)}
        identical = hashes[first] & hashes[second]
        # The findings may count the identical photos again, so the two counts are not added.
        shared_count = max(len(identical), reuse_counts[first, second]) - len(identical & stock)
        fewest_photos = min(len(hashes[first] - stock), len(hashes[second] - stock))
        if fewest_photos > 0 and shared_count >= fewest_photos / 2:
            yield first, second


def _count_reused_photos(records: Records, findings: Sequence[Finding]) -> Counter[_Pair]:
    """Counts, for each pair of the records' cases, the reused photos that the findings name."""
    counts: Counter[_Pair] = Counter()
    for finding in findings:
        other = records.positions.get(finding.other_case)
        if finding.kind == REUSED_PHOTO and other is not None and other != finding.bag:
            counts[min(finding.bag, other), max(finding.bag, other)] += 1
    return counts


def _pairs_with_equal_vectors(records: Records) -> Iterator[_Pair]:
    """Yields the pairs of cases with the same vectors, in any order, and the same columns."""
    first_case_with: dict[bytes, int] = {}
    for bag, entry in enumerate(records.entries):
        vectors = []
        for view in records.read(bag).vectors:
            vectors += [(view.sub_bag, vector.tobytes()) for vector in view.values]
        if not vectors:
            continue
        content = repr((sorted(vectors), sorted(entry.columns.items())))
        earlier = first_case_with.setdefault(hashlib.sha256(content.encode()).digest(), bag)
        if earlier != bag:
            yield earlier, bag
