import pytest

HEADER = "path,xmin,ymin,xmax,ymax,photo_width,photo_height,label\n"


@pytest.fixture
def manifest(write):
    return write("m.csv", "bag_id,path,label\na,1.jpg,dent\na,2.jpg,dent\nb,3.jpg,fine\n")


def boxes_of(source):
    return [photo.boxes for bag in source.bags for photo in bag.photos]


def test_some_photos_get_their_boxes(manifest, write, read):
    source = read(manifest, boxes=str(write("b.csv", HEADER + "2.jpg,50,0,100,75,200,100, Dent")))
    first, (box,), third = boxes_of(source)
    assert (box.label, box.corners) == ("dent", (0, 0.25, 0.75, 0.5))
    assert first is third is None


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same(manifest, write, read):
    row = "2.jpg,50,0,100,75,200,100,dent\n"
    messy = "Boxes of May\n\n" + (HEADER.upper() + "\n" + row).replace(",", ";")
    clean = read(manifest, boxes=str(write("clean.csv", HEADER + row)))
    assert boxes_of(read(manifest, boxes=str(write("messy.csv", messy)))) == boxes_of(clean)


def test_boxes_that_are_not_used_are_listed(manifest, write, read):
    rows = "1.jpg,0,0,5,5,10,10,dent\n3.jpg,0,0,5,5,10,10,dent\n9.jpg,0,0,5,5,10,10,dent"
    source = read(manifest, boxes=str(write("b.csv", HEADER + rows)))
    assert {(item.origin, item.reason) for item in source.left_out} == {
        ("b.csv, row 3", "its case lacks that label"),
        ("b.csv, row 4", "its photo is not in the source"),
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + "1.jpg,0,0,5,5,10,10,hole", "b.csv, row 2: the box's label 'hole' is not a"),
        (HEADER + "other.jpg,0,0,5,5,10,10,dent", "or drop --boxes"),
        (HEADER.replace(",label", "") + "1.jpg,0,0,5,5,10,10", "no column 'label'"),
    ],
)
def test_mistakes_are_explained(text, expected, manifest, write, refusal):
    assert expected in refusal(manifest, boxes=str(write("b.csv", text)))
