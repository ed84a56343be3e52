import pytest

from tf_records import limits

# The header of each kind of table.
PROPOSALS = "path,xmin,ymin,xmax,ymax,photo_width,photo_height\n"
BOXES = "path,xmin,ymin,xmax,ymax,photo_width,photo_height,label\n"


@pytest.fixture
def manifest(write):
    return write("m.csv", "bag_id,path,label\na,1.jpg,dent\na,2.jpg,dent\nb,3.jpg,fine\n")


def boxes_of(source):
    return [photo.boxes for bag in source.bags for photo in bag.photos]


def test_some_photos_get_their_boxes(manifest, write, read):
    source = read(manifest, boxes=str(write("b.csv", BOXES + "2.jpg,50,0,100,75,200,100, Dent")))
    first, (box,), third = boxes_of(source)
    assert (box.label, box.corners) == ("dent", (0, 0.25, 0.75, 0.5))
    assert first is third is None


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same(manifest, write, read):
    row = "2.jpg,50,0,100,75,200,100,dent\n"
    messy = "Boxes of May\n\n" + (BOXES.upper() + "\n" + row).replace(",", ";")
    clean = read(manifest, boxes=str(write("clean.csv", BOXES + row)))
    assert boxes_of(read(manifest, boxes=str(write("messy.csv", messy)))) == boxes_of(clean)


def test_boxes_that_are_not_used_are_listed(manifest, write, read):
    rows = "1.jpg,0,0,5,5,10,10,dent\n3.jpg,0,0,5,5,10,10,dent\n9.jpg,0,0,5,5,10,10,dent"
    source = read(manifest, boxes=str(write("b.csv", BOXES + rows)))
    assert {(item.origin, item.reason) for item in source.left_out} == {
        ("b.csv, row 3", "its case lacks that label"),
        ("b.csv, row 4", "its photo is not in the source"),
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            BOXES + "1.jpg,0,0,5,5,10,10,hole",
            "b.csv, row 2: the box's label 'hole' is not a",
        ),
        (BOXES + "other.jpg,0,0,5,5,10,10,dent", "or drop --boxes"),
        (BOXES.replace(",label", "") + "1.jpg,0,0,5,5,10,10", "no column 'label'"),
    ],
)
def test_mistakes_in_boxes_are_explained(text, expected, manifest, write, refusal):
    assert expected in refusal(manifest, boxes=str(write("b.csv", text)))


@pytest.fixture
def img_manifest(write):
    """A manifest of photos in a subfolder, one of them with a Windows path."""
    return write("m.csv", "bag_id,path,label\na,img\\1.jpg,x\na,img/2.jpg,x\nb,img/3.jpg,y\n")


def test_proposals_find_their_photo_by_name_or_by_file(img_manifest, write, read):
    rows = (
        "img/1.jpg,50,0,100,75,200,100\n../img/2.jpg,0,0,5,5,10,10\nimg/1.jpg,0,50,400,100,200,100"
    )
    source = read(img_manifest, proposals=str(write("regions/p.csv", PROPOSALS + rows)))
    first, second, third = (photo for bag in source.bags for photo in bag.photos)
    assert first.proposals.tolist() == [[0, 0.25, 0.75, 0.5], [0.5, 0, 1, 1]]
    assert (first.proposals.dtype, first.annotated_size) == ("float32", (200, 100))
    assert second.proposals.tolist() == [[0, 0, 0.5, 0.5]]
    assert third.proposals is None
    assert "Photos with no proposals in p.csv: 'img/3.jpg'." in source.warnings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PROPOSALS + "other.jpg,0,0,5,5,10,10", "none of its paths ('other.jpg')"),
        (
            PROPOSALS + "img/2.jpg,6,0,5,5,10,10",
            "p.csv, row 2: the box from (6, 0) to (5, 5)",
        ),
        (PROPOSALS + "img/2.jpg,0,0,5,5,10,10\nimg/2.jpg,0,0,4,4,4,4", "not the region's"),
        (PROPOSALS + "img/2.jpg,0,0,5,5,10,10\n" * 3, "row 4: 'img/2.jpg' has more than 2"),
        ("path,xmin,ymin,xmax,ymax\nimg/2.jpg,0,0,5,5", "no column 'photo_width'"),
    ],
)
def test_mistakes_in_proposals_are_explained(
    text, expected, img_manifest, write, refusal, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_PROPOSALS_PER_PHOTO", 2)
    assert expected in refusal(img_manifest, proposals=str(write("p.csv", text)))


def test_proposals_that_are_not_used_are_listed(img_manifest, write, read):
    rows = "img/1.jpg,0,0,5,5,10,10\nimg/1.jpg,20,0,25,5,10,10\nimg/9.jpg,0,0,5,5,10,10\n"
    source = read(img_manifest, proposals=str(write("p.csv", PROPOSALS + rows)))
    origins = ["p.csv, row 3", "p.csv, row 4", "m.csv, row 3", "m.csv, row 4"]
    assert [item.origin for item in source.left_out] == origins
