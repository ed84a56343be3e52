"""The index of the records' cases that a model did not learn from, such as the test cases.

Their photos are described by colours, not by the backbone, so no number of unlabelled cases slows
training much. They lie apart from the training cases, so they move no threshold and no figure.
"""

from nested_mil_tf.review.palette import described_by_colours
from nested_mil_tf.review.photo_index import PhotoIndex
from tf_records import storage
from tf_records.progress import progress
from tf_records.records import Records


def other_cases_folder(index_folder: str) -> str:
    return storage.join(index_folder, "other_cases")


def index_other_cases(index_folder: str, records: Records) -> None:
    """Indexes the photos of every case that the index in `index_folder` lacks."""
    with PhotoIndex(index_folder) as training_index:
        indexed = training_index.cases
    positions = [
        position
        for position, entry in enumerate(records.entries)
        if entry.photo_hashes and entry.id not in indexed
    ]
    if not positions:
        return
    bags = progress(map(records.read, positions), "Indexing photos", len(positions), "cases")
    described = ((bag, described_by_colours(bag)) for bag in bags)
    PhotoIndex.write(other_cases_folder(index_folder), described)
