import numpy as np
import pytest

from nested_mil_tf.review.reuse.cached_photos import colour_fingerprints, outlines_and_thumbnails
from nested_mil_tf.review.reuse.sought import SoughtPhoto
from nested_mil_tf.runs.run_folder import RunFolder
from tests.commands.samples import ROOT


@pytest.mark.parametrize("can_be_written", [True, False])
def test_each_row_gets_its_own_photos_values_and_they_are_made_once(
    can_be_written, tmp_path, monkeypatch
):
    if not can_be_written:
        (tmp_path / "cache").touch()
    monkeypatch.setenv("NESTED_MIL_CACHE", str(tmp_path / "cache"))
    records = RunFolder(str(ROOT / "tests/stored/v3/two_targets/run")).records()
    contents = list(records.read_photos(np.arange(12)))

    def check(rows):
        photos = [SoughtPhoto(contents[row]) for row in rows]
        colours = colour_fingerprints(records, np.array(rows))
        np.testing.assert_allclose(colours, [photo.colours for photo in photos], atol=0.01)
        seen = []
        for positions, outline, jpeg in outlines_and_thumbnails(records, np.array(rows)):
            seen += positions
            for position in positions:
                assert jpeg == photos[position].jpeg
                np.testing.assert_allclose(outline, photos[position].outline, atol=0.001)
        assert sorted(seen) == list(range(len(rows)))

    check([7, 2, 7, 3])
    check([*range(12), 2])
    if can_be_written:
        monkeypatch.setattr(records, "read_photos", None)
        check([11, 0, 7])
