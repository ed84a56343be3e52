import numpy as np
import pytest
from PIL import Image

from benchmarks.faults.edits import EDITS, cropped, mirrored, recompressed, resized
from nested_mil_tf.review.reuse.fingerprints import (
    FINGERPRINT_WIDTH,
    PhotoDescriptors,
    mirrored_outline,
)
from nested_mil_tf.review.reuse.photo_index import PhotoIndex
from nested_mil_tf.review.reuse.similarity import fit_copy_threshold, similarity
from nested_mil_tf.review.reuse.thumbnail import Thumbnail
from tests.nested_mil_tf.review.photos import jpeg, scene
from tf_records.bag import Bag, Photo
from tf_records.errors import InputError

THRESHOLD = fit_copy_threshold(np.zeros(100))


def compared(photo, earlier):
    return similarity(
        Thumbnail.decode(jpeg(photo)), Thumbnail.decode(Thumbnail.decode(jpeg(earlier)).jpeg), 1.0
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
    assert np.isfinite(Thumbnail.decode(jpeg(plain)).outlines).all()


def test_mirroring_an_outline_gives_that_of_the_mirrored_photo():
    photo = scene(np.random.default_rng(0))
    outline, other = (
        Thumbnail.decode(jpeg(one)).outlines[0] for one in (photo, mirrored(photo, None))
    )
    assert mirrored_outline(outline) @ other > 0.99


def test_the_bar_rises_above_look_alikes_and_not_for_true_copies():
    unrelated = np.zeros(480)
    assert fit_copy_threshold(np.append(unrelated, np.linspace(0.88, 1, 20))) == THRESHOLD
    assert fit_copy_threshold(np.append(unrelated, np.linspace(0.3, 0.9, 20))) == pytest.approx(
        0.95
    )
    assert fit_copy_threshold(np.linspace(0.8, 0.9, 500)) == pytest.approx(0.95)


def case(name, image, random):
    """Uses a fingerprint that tells nothing, so that the outline alone must find it."""
    bag = Bag(name, photos=(Photo("all", jpeg(image), f"{name}.jpg", ""),))
    return bag, PhotoDescriptors(
        random.normal(size=(1, FINGERPRINT_WIDTH)).astype(np.float32), np.zeros(1)
    )


def test_an_index_finds_stored_and_added_photos_but_never_a_cases_own(tmp_path):
    random = np.random.default_rng(0)
    images = [scene(random) for _ in range(41)]
    PhotoIndex.write(str(tmp_path), (case(str(n), images[n], random) for n in range(40)))
    with PhotoIndex(str(tmp_path)) as index:

        def originals(name, image):
            return [reuse.case for reuse in index.reuses(*case(name, image, random), THRESHOLD)]

        assert originals("new", mirrored(images[7], None)) == ["7"]
        assert originals("7", images[7]) == originals("new", images[40]) == []
        index.add(*case("added", images[40], random))
        assert originals("new", images[40]) == ["added"]
        (tmp_path / "pictures.bin").write_bytes(b"")
        with pytest.raises(InputError, match="damaged"):
            originals("new", images[8])


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    random, folder = np.random.default_rng(0), str(tmp_path_factory.mktemp("index"))
    images = [scene(random).crop((0, 0, 160, 110)) for _ in range(40)]
    PhotoIndex.write(folder, (case(str(at), image, random) for at, image in enumerate(images)))
    return folder, images


@pytest.mark.parametrize("turn", Image.Transpose)
def test_a_photo_is_found_however_it_is_turned_or_flipped(crowd, turn):
    (folder, images), random = crowd, np.random.default_rng(1)
    with PhotoIndex(folder) as index:
        index.add(*case("added", added := scene(random), random))
        for image, expected in ((images[3], ["3"]), (added, ["added"]), (scene(random), [])):
            reuses = index.reuses(*case("new", image.transpose(turn), random), THRESHOLD)
            assert [reuse.case for reuse in reuses] == expected


def test_copies_of_copies_are_traced_to_the_first():
    random = np.random.default_rng(0)
    image = scene(random)
    with PhotoIndex() as index:
        index.add(*case("first", image, random))
        for turn in Image.Transpose:
            copy = case(turn.name, image.transpose(turn), random)
            assert [reuse.case for reuse in index.reuses(*copy, THRESHOLD)] == ["first"]
            index.add(*copy)


def test_a_known_id_is_the_same_case_only_if_it_has_one_of_its_photos(crowd):
    (folder, images), random = crowd, np.random.default_rng(1)
    with PhotoIndex(folder) as index:

        def originals(*images):
            bag = Bag("7", photos=tuple(Photo("all", jpeg(image), "7.jpg", "") for image in images))
            described = PhotoDescriptors(
                random.normal(size=(len(images), FINGERPRINT_WIDTH)), np.zeros(len(images))
            )
            return [reuse.case for reuse in index.reuses(bag, described, THRESHOLD)]

        for edit in (mirrored, recompressed, resized):
            assert originals(edit(images[7], random)) == ["7"]
            assert originals(edit(images[7], random), images[7]) == []
        assert originals(images[7], images[8]) == ["8"]
        assert index.stored_descriptors(case("7", images[7], random)[0])
        assert not index.stored_descriptors(case("7", images[8], random)[0])
        index.add(*case("7", stranger := scene(random), random))
        assert originals(stranger, mirrored(images[7], None)) == ["7"]


def test_a_photo_that_very_many_cases_have_is_still_found():
    random = np.random.default_rng(0)
    image = scene(random)
    with PhotoIndex() as index:
        for number in range(30):
            index.add(*case(str(number), image, random))
        assert index.reuses(*case("new", image, random), THRESHOLD)
