"""Records as they would be if their untagged photos had come with the views that a tagger gave."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tf_records.bag import UNTAGGED_SUB_BAG, Bag
from tf_records.records import Records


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
        bag_of_row, stored_views = stored.locate(np.arange(stored.row_count))
        names = stored.schema.sub_bags
        new_views = stored_views.copy()
        new_views[rows] = np.array([names.index(view) for view in views])[tags]
        self._stored_rows = np.lexsort((new_views, bag_of_row))
        """[rows]: each one's row in `stored`. A bag's rows are in the order of their new views."""
        self._view_of_row = np.array(names, object)[new_views[self._stored_rows]]

        self.folder = stored.folder
        self.schema = replace(stored.schema, sub_bags=tuple(views))
        self.info = stored.info
        self.revisions = stored.revisions
        self.has_later_revisions = stored.has_later_revisions
        self.groups = stored.groups
        self.dates = stored.dates
        self._unnarrowed = stored.with_all_targets

        self.entries = list(stored.entries)
        for bag in np.unique(bag_of_row[new_views != stored_views]).tolist():
            entry = stored.entries[bag]
            new_names, positions = self._photos_of(bag)
            hashes = [entry.photo_hashes[position] for position in positions]
            self.entries[bag] = replace(entry, counts=dict(Counter(new_names)), photo_hashes=hashes)
        self._count_rows()

    @staticmethod
    def untagged_rows(records: Records) -> np.ndarray:
        is_untagged = np.array(records.schema.sub_bags) == UNTAGGED_SUB_BAG
        _, sub_bags = records.locate(np.arange(records.row_count))
        return np.flatnonzero(is_untagged[sub_bags])

    def _photos_of(self, bag: int) -> tuple[list[str], list[int]]:
        """Returns a bag's photos in their new order: their views, and their stored positions."""
        # A bag has as many photos as before, so its rows are those that it has in `_stored`.
        first = self._stored.first_rows[bag, 0]
        rows = slice(first, first + len(self._stored.entries[bag].photo_hashes))
        return self._view_of_row[rows].tolist(), (self._stored_rows[rows] - first).tolist()

    def positions_in_record(self, rows: np.ndarray) -> np.ndarray:
        """Returns each row's position in its tf.train.Example, which keeps the stored order."""
        return self._stored.positions_in_record(self._stored_rows[rows])

    def read(self, bag: int) -> Bag:
        """Returns the stored bag with its photos in their new views, and sorted by those."""
        stored = self._stored.read(bag)
        photos = tuple(
            replace(stored.photos[position], sub_bag=view)
            for view, position in zip(*self._photos_of(bag), strict=True)
        )
        return replace(stored, photos=photos)
