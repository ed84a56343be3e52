"""Finds the photos that are in two cases, and those that are unlike the training photos."""

from collections.abc import Iterator

from nested_mil_tf.inference.model import Model
from nested_mil_tf.reports.audit.findings import ODD_PHOTO, REUSED_PHOTO, Finding
from nested_mil_tf.review.reuse.fingerprints import PhotoDescriptors
from nested_mil_tf.review.reuse.photo_index import PhotoIndex
from tf_records.bag import Bag
from tf_records.records import Records


class PhotoChecker:
    """Checks one case's photos after another, against an index of the other cases' photos."""

    def __init__(self, model: Model, records: Records, index: PhotoIndex) -> None:
        # The first target keeps the out-of-distribution model for all.
        self._out_of_distribution = model.targets[0].out_of_distribution
        self._copy_threshold = model.card.copy_threshold
        self._index = index
        self._split_of_case = {entry.id: entry.split for entry in records.entries}
        # Each pair holds two photos, as the case's id and the photo's name.
        self._reported_pairs: set[frozenset[tuple[str, str]]] = set()

    def check(self, position: int, bag: Bag, descriptors: PhotoDescriptors) -> list[Finding]:
        """Returns the reused and the odd photos of the case at this position in the records."""
        return [
            *self._reused_photos(position, bag, descriptors),
            *self._odd_photos(position, bag, descriptors),
        ]

    def _reused_photos(
        self, position: int, bag: Bag, descriptors: PhotoDescriptors
    ) -> Iterator[Finding]:
        """Yields each pair of photos once, whichever of the two finds the other."""
        assert self._copy_threshold
        for reuse in self._index.reuses(bag, descriptors, self._copy_threshold):
            name = bag.photos[reuse.position].name
            pair = frozenset([(bag.id, name), (reuse.case, reuse.photo)])
            # If the audited records store photos at another size than the run's did, a photo
            # matches its own entry in the index, as if it were an edited copy.
            is_itself = len(pair) == 1
            if is_itself or pair in self._reported_pairs:
                continue
            self._reported_pairs.add(pair)
            # A case that these records lack was one of the run's training cases.
            other_split = self._split_of_case.get(reuse.case, "train")
            yield Finding(
                REUSED_PHOTO,
                position,
                score=reuse.similarity,
                photo=name,
                other_case=reuse.case,
                other_photo=reuse.photo,
                crosses_splits=self._split_of_case[bag.id] != other_split,
            )

    def _odd_photos(
        self, position: int, bag: Bag, descriptors: PhotoDescriptors
    ) -> Iterator[Finding]:
        """Yields the photos whose out-of-distribution score is above the model's threshold."""
        assert self._out_of_distribution
        for photo, score in zip(bag.photos, descriptors.ood_scores, strict=False):
            times_threshold = self._out_of_distribution.excess(score)
            if times_threshold > 1:
                yield Finding(ODD_PHOTO, position, score=times_threshold, photo=photo.name)
