import pytest

from nested_mil_tf.review.reuse.photo_index import PhotoIndex
from nested_mil_tf.review.reuse.photo_search import matches
from nested_mil_tf.review.reuse.sought import SoughtCase
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import ROOT


@pytest.mark.parametrize("example", ["v2/photos_one_label", "v3/two_targets"])
def test_a_released_index_knows_its_cases_and_finds_their_photos(example):
    run = RunFolder(str(ROOT / "tests" / "stored" / example / "run"))
    records = run.records()
    with PhotoIndex(run.photo_index) as index:
        for key in (0, len(index) // 2, len(index) - 1):
            bag = records.read(records.positions[index.cases[key]])
            case = SoughtCase.of(bag)
            assert index.recall(case)
            photo = next(photo for photo in case.photos if photo.name == index.names[key])
            assert photo.outline @ photo.thumbnail.outline() > 0.99
            found = index.candidates([SoughtCase("another", [photo])])
            assert bag.id in [match.case for match in matches(photo, [found], 0.9)]
