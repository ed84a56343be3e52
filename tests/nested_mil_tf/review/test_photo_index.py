import numpy as np
import pytest
from PIL import Image

from benchmarks.faults.edits import EDITS, cropped, mirrored, recompressed, resized
from benchmarks.faults.indexes import write_index
from nested_mil_tf.review.reuse.fingerprints import FINGERPRINT_WIDTH, in_every_orientation
from nested_mil_tf.review.reuse.photo_index import PhotoIndex
from nested_mil_tf.review.reuse.photo_search import matches
from nested_mil_tf.review.reuse.similarity import fit_copy_threshold, similarity
from nested_mil_tf.review.reuse.sought import PhotoDescriptors, SoughtCase, SoughtPhoto
from nested_mil_tf.review.reuse.thumbnail import Thumbnail
from tests.nested_mil_tf.review.photos import jpeg, scene
from tf_records.bag import Bag, Photo
from tf_records.errors import InputError

THRESHOLD = fit_copy_threshold(np.zeros(100))


def compared(photo, earlier):
    return similarity(
        Thumbnail.decode(jpeg(photo)), SoughtPhoto(jpeg(earlier)).as_kept, 1.0, [0, 4]
    )


@pytest.mark.parametrize("edit", [*EDITS, lambda photo, r: mirrored(cropped(photo, r), r)])
def test_an_edited_photo_is_like_its_original_and_no_other(edit):
    random = np.random.default_rng(0)
    for _ in range(3):
        original, other = scene(random), scene(random)
        assert compared(edit(original, random), original) > THRESHOLD
        assert compared(edit(original, random), other) < 0.2


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (300, 1), (9, 9), (448, 448)])
def test_plain_photos_of_any_shape_are_nobodys_copy(size):
    plain = Image.new("RGB", size, "grey")
    assert compared(plain, plain) == 0
    assert np.isfinite(Thumbnail.decode(jpeg(plain)).outline()).all()


def test_turning_an_outline_gives_that_of_the_turned_photo():
    photo = Thumbnail.decode(jpeg(scene(np.random.default_rng(0)).crop((0, 0, 160, 110))))
    of_turned_photos = [photo.oriented(orientation).outline() for orientation in range(8)]
    np.testing.assert_allclose(in_every_orientation(photo.outline()), of_turned_photos, atol=0.02)


def test_the_bar_rises_above_look_alikes_and_not_for_true_copies():
    unrelated = np.zeros(480)
    assert fit_copy_threshold(np.append(unrelated, np.linspace(0.88, 1, 20))) == THRESHOLD
    assert fit_copy_threshold(np.append(unrelated, np.linspace(0.3, 0.9, 20))) == pytest.approx(
        0.95
    )
    assert fit_copy_threshold(np.linspace(0.8, 0.9, 500)) == pytest.approx(0.95)


def case(name, *images):
    """Uses fingerprints that tell nothing, so that the outline alone must find a photo."""
    photos = tuple(Photo("all", jpeg(image), f"{name}.jpg", "") for image in images)
    random = np.random.default_rng([*name.encode(), len(photos[0].content)])
    fingerprints = random.normal(size=(len(images), FINGERPRINT_WIDTH))
    return SoughtCase.of(
        Bag(name, photos=photos), PhotoDescriptors(fingerprints, np.zeros(len(images)))
    )


def first_matches(sought, found):
    firsts = (next(matches(photo, [found], THRESHOLD), None) for photo in sought.photos)
    return [match.case for match in firsts if match]


def originals(index, name, *images):
    sought = case(name, *images)
    return first_matches(sought, index.candidates([sought]))


def test_an_index_finds_stored_and_added_photos_but_never_a_cases_own(tmp_path):
    random = np.random.default_rng(0)
    images = [scene(random) for _ in range(41)]
    write_index(tmp_path, (case(str(n), images[n]) for n in range(40)))
    with PhotoIndex(str(tmp_path)) as index:
        assert originals(index, "new", mirrored(images[7], None)) == ["7"]
        assert originals(index, "7", images[7]) == originals(index, "new", images[40]) == []
        index.search_and_add([case("added", images[40])])
        assert originals(index, "new", images[40]) == ["added"]
        (tmp_path / "pictures.bin").write_bytes(b"")
        with pytest.raises(InputError, match="damaged"):
            originals(index, "new", images[8])


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("index")
    images = [scene(random).crop((0, 0, 160, 110)) for _ in range(40)]
    write_index(folder, (case(str(at), image) for at, image in enumerate(images)))
    return str(folder), images


@pytest.mark.parametrize("turn", Image.Transpose)
def test_a_photo_is_found_however_it_is_turned_or_flipped(crowd, turn):
    (folder, images), random = crowd, np.random.default_rng(1)
    with PhotoIndex(folder) as index:
        index.search_and_add([case("added", added := scene(random))])
        for image, expected in ((images[3], ["3"]), (added, ["added"]), (scene(random), [])):
            assert originals(index, "new", image.transpose(turn)) == expected


@pytest.mark.parametrize("batch_size", [1, 3, 40])
def test_copies_of_copies_are_traced_to_the_first_in_batches_of_any_size(batch_size):
    image = scene(np.random.default_rng(0))
    turned = [case(turn.name, image.transpose(turn)) for turn in Image.Transpose]
    cases = [case("first", image), *turned, *(case(str(n), image) for n in range(30))]
    traced = []
    with PhotoIndex() as index:
        for start in range(0, len(cases), batch_size):
            batch = cases[start : start + batch_size]
            found = index.search_and_add(batch)
            traced += [first_matches(sought, found) for sought in batch]
    assert traced == [[]] + [["first"]] * 37


def test_the_same_plain_photo_in_two_cases_is_no_reuse():
    plain = Image.new("RGB", (64, 64), "grey")
    with PhotoIndex() as index:
        index.search_and_add([case("first", plain)])
        assert originals(index, "second", plain) == []


def test_a_known_id_is_the_same_case_only_if_it_has_one_of_its_photos(crowd):
    (folder, images), random = crowd, np.random.default_rng(1)
    with PhotoIndex(folder) as index:
        for edit in (mirrored, recompressed, resized):
            assert originals(index, "7", edit(images[7], random)) == ["7"]
            assert originals(index, "7", edit(images[7], random), images[7]) == []
        assert originals(index, "7", images[7], images[8]) == ["8"]
        assert index.recall(case("7", images[7]))
        assert not index.recall(case("7", images[8]))
        index.search_and_add([case("7", stranger := scene(random))])
        assert originals(index, "7", stranger, mirrored(images[7], None)) == ["7"]


def test_a_stored_case_is_looked_up_without_decoding_its_photo(crowd, monkeypatch):
    folder, images = crowd
    monkeypatch.delattr(Thumbnail, "decode")
    with PhotoIndex(folder) as index:
        assert index.recall(sought := case("7", images[7]))
        assert first_matches(sought, index.candidates([sought])) == []
