import pytest

from tf_records import limits

HEADER = "path,xmin,ymin,xmax,ymax,photo_width,photo_height\n"


@pytest.fixture
def manifest(write):
    return write("m.csv", "bag_id,path,label\na,img\\1.jpg,x\na,img/2.jpg,x\nb,img/3.jpg,y\n")


def test_proposals_find_their_photo_by_name_or_by_file(manifest, write, read):
    rows = (
        "img/1.jpg,50,0,100,75,200,100\n../img/2.jpg,0,0,5,5,10,10\nimg/1.jpg,0,50,400,100,200,100"
    )
    source = read(manifest, proposals=str(write("regions/p.csv", HEADER + rows)))
    first, second, third = (photo for bag in source.bags for photo in bag.photos)
    assert first.proposals.tolist() == [[0, 0.25, 0.75, 0.5], [0.5, 0, 1, 1]]
    assert (first.proposals.dtype, first.annotated_size) == ("float32", (200, 100))
    assert second.proposals.tolist() == [[0, 0, 0.5, 0.5]]
    assert third.proposals is None
    assert "Photos with no proposals in p.csv: 'img/3.jpg'." in source.warnings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + "other.jpg,0,0,5,5,10,10", "none of its paths ('other.jpg')"),
        (HEADER + "img/2.jpg,6,0,5,5,10,10", "p.csv, row 2: the box from (6, 0) to (5, 5)"),
        (HEADER + "img/2.jpg,0,0,5,5,10,10\nimg/2.jpg,0,0,4,4,4,4", "not the region's"),
        (HEADER + "img/2.jpg,0,0,5,5,10,10\n" * 3, "row 4: 'img/2.jpg' has more than 2"),
        ("path,xmin,ymin,xmax,ymax\nimg/2.jpg,0,0,5,5", "no column 'photo_width'"),
    ],
)
def test_mistakes_are_explained(text, expected, manifest, write, refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PROPOSALS_PER_PHOTO", 2)
    assert expected in refusal(manifest, proposals=str(write("p.csv", text)))


def test_proposals_that_are_not_used_are_listed(manifest, write, read):
    rows = "img/1.jpg,0,0,5,5,10,10\nimg/1.jpg,20,0,25,5,10,10\nimg/9.jpg,0,0,5,5,10,10\n"
    source = read(manifest, proposals=str(write("p.csv", HEADER + rows)))
    origins = ["p.csv, row 3", "p.csv, row 4", "m.csv, row 3", "m.csv, row 4"]
    assert [item.origin for item in source.left_out] == origins
