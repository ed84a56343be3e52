"""Records as they would be if their untagged photos had come with these views."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tf_records.bag import UNTAGGED_SUB_BAG, Bag
from tf_records.records import Records


def named_views(records: Records) -> list[str]:
    return [name for name in records.description.sub_bags if name != UNTAGGED_SUB_BAG]


class Retagged(Records):
    def __init__(self, stored: Records, tags: np.ndarray, rows: np.ndarray | None = None) -> None:
        """`tags` gives `rows`, or the untagged ones, views by position among the named ones."""
        self.folder, self._stored = stored.folder, stored
        self.earlier, self.has_grown, self.groups = stored.earlier, stored.has_grown, stored.groups
        self.dates, names = stored.dates, stored.description.sub_bags
        views = named_views(stored)
        self._names = np.array(names, object)[stored.locate(np.arange(stored.row_count))[1]]
        self._names[self.untagged_rows(stored) if rows is None else rows] = np.array(views, object)[
            tags
        ]
        self.description = replace(stored.description, sub_bags=views)
        self.entries, places = [], []
        for bag, entry in enumerate(stored.entries):
            tagged = self._tagged(bag)
            counts = dict(Counter(view for view, _ in tagged))
            hashes = [entry.photo_hashes[place] for _, place in tagged]
            self.entries.append(replace(entry, counts=counts, photo_hashes=hashes))
            places += [place for _, place in tagged]
        self._places = np.array(places, int)
        self._count_rows()

    @staticmethod
    def untagged_rows(records: Records) -> np.ndarray:
        sub_bags = records.locate(np.arange(records.row_count))[1]
        return np.flatnonzero(np.array(records.description.sub_bags)[sub_bags] == UNTAGGED_SUB_BAG)

    def _tagged(self, bag: int) -> list[tuple[str, int]]:
        """Each photo's view and its place in the stored bag, in the order of the views."""
        rows = self._stored.rows(np.array([bag]))
        return sorted(zip(self._names[rows], range(len(rows)), strict=True))

    def stored_places(self, rows: np.ndarray) -> np.ndarray:
        first_rows = self.first_rows[self.locate(rows)[0], 0]
        return self._stored.stored_places(first_rows + self._places[rows])

    def read(self, bag: int) -> Bag:
        stored = self._stored.read(bag)
        photos = [replace(stored.photos[place], sub_bag=view) for view, place in self._tagged(bag)]
        return replace(stored, photos=tuple(photos))
