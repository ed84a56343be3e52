"""Records as they would be if their untagged photos had come with the views that a tagger gave."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tf_records.bag import UNTAGGED_SUB_BAG, Bag
from tf_records.records import Records


class _TaggedPhoto(NamedTuple):
    """A photo's view, and its position among the photos of its stored bag."""

    view: str
    position: int


def named_views(records: Records) -> list[str]:
    """Returns the records' sub-bags, without the one of untagged photos."""
    return [name for name in records.schema.sub_bags if name != UNTAGGED_SUB_BAG]


class Retagged(Records):
    """The same bags with some photos in other sub-bags. Nothing is written."""

    def __init__(self, stored: Records, tags: np.ndarray, rows: np.ndarray | None = None) -> None:
        """Moves `rows` of `stored`, by default the untagged ones, to the views in `tags`.

        A tag is a position in `named_views(stored)`. `Records.__init__` is not called, since all
        that it would read from the folder comes from `stored`.
        """
        views = named_views(stored)
        if rows is None:
            rows = self.untagged_rows(stored)
        self._stored = stored
        self._view_of_row = _sub_bag_of_each_row(stored)
        self._view_of_row[rows] = np.array(views, object)[tags]

        self.folder = stored.folder
        self.schema = replace(stored.schema, sub_bags=tuple(views))
        self.info = stored.info
        self.revisions = stored.revisions
        self.has_later_revisions = stored.has_later_revisions
        self.groups = stored.groups
        self.dates = stored.dates
        self._unnarrowed = stored.with_all_targets

        self.entries = []
        stored_positions = []
        for bag, entry in enumerate(stored.entries):
            photos = self._tagged_photos(bag)
            counts = dict(Counter(photo.view for photo in photos))
            hashes = [entry.photo_hashes[photo.position] for photo in photos]
            self.entries.append(replace(entry, counts=counts, photo_hashes=hashes))
            stored_positions += [photo.position for photo in photos]
        self._stored_positions = np.array(stored_positions, int)
        self._count_rows()

    @staticmethod
    def untagged_rows(records: Records) -> np.ndarray:
        return np.flatnonzero(_sub_bag_of_each_row(records) == UNTAGGED_SUB_BAG)

    def _tagged_photos(self, bag: int) -> list[_TaggedPhoto]:
        """Returns a bag's photos in the order of their new views."""
        views = self._view_of_row[self._stored.rows(np.array([bag]))]
        return sorted(_TaggedPhoto(view, position) for position, view in enumerate(views))

    def positions_in_record(self, rows: np.ndarray) -> np.ndarray:
        """Returns each row's position in its tf.train.Example, which keeps the stored order."""
        bags, _ = self.locate(rows)
        # A bag has as many photos as before, so its first row is the same in the stored records.
        stored_rows = self.first_rows[bags, 0] + self._stored_positions[rows]
        return self._stored.positions_in_record(stored_rows)

    def read(self, bag: int) -> Bag:
        """Returns the stored bag with its photos in their new views, and sorted by those."""
        stored = self._stored.read(bag)
        photos = tuple(
            replace(stored.photos[position], sub_bag=view)
            for view, position in self._tagged_photos(bag)
        )
        return replace(stored, photos=photos)


def _sub_bag_of_each_row(records: Records) -> np.ndarray:
    """Returns [rows] object: the name of each instance's sub-bag."""
    _, sub_bags = records.locate(np.arange(records.row_count))
    return np.array(records.schema.sub_bags, object)[sub_bags]
