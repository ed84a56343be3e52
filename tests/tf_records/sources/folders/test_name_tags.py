import pytest

from tf_records.schema import Schema
from tf_records.sources import SourceOptions, read_source


@pytest.fixture
def views_of(write):
    """The views of the first of 12 cases, whose photos are named after `patterns`."""

    def views(*patterns, model=None, **options):
        rows = [
            f"{n:04d},p/{pattern.format(id=f'{n:04d}', label=label, make=make)}.jpg,{label}\n"
            for n, label, make in zip(
                range(12), ["dent", "rust"] * 6, ["audi", "fiat", "ford"] * 4, strict=True
            )
            for pattern in patterns
        ]
        path = str(write("m.csv", "bag_id,path,label\n" + "".join(rows)))
        schema = None if model is None else Schema(sub_bags=tuple(model))
        source = read_source(path, SourceOptions(**options), schema)
        return [photo.sub_bag for photo in source.bags[0].photos]

    return views


def test_recurring_words_are_views(views_of):
    names = ("{id}_Front", "front_2", "living room", "IMG_{id}")
    assert views_of(*names) == ["front", "front", "living_room", "untagged"]
    assert views_of(*names, ignore_file_names=True) == ["all"] * 4
    assert views_of("{make}_{label}_front", "{make}_{label}_back") == ["front", "back"]


@pytest.mark.parametrize(
    "names",
    [
        ("IMG_{id}", "DSC{id}", "photo1"),
        ("{id}_0", "{id}_3"),
        ("{label}_1", "{label}_2"),
        ("{label}", "{id}"),
        ("{make}_1", "{make}_2"),
        ("{make}",),
        ("front", "back", "IMG_1", "IMG_2", "IMG_3"),
    ],
)
def test_other_names_are_not(names, views_of):
    assert set(views_of(*names)) == {"all"}


def test_prediction_knows_only_the_models_views(views_of):
    names = ("front_2", "Front-Left", "roof", "front_back", "IMG_1")
    model = ["front", "front left", "back", "1"]
    assert views_of(*names, model=model) == [
        "front",
        "front left",
        "untagged",
        "untagged",
        "untagged",
    ]
    assert set(views_of(*names, model=["all"])) == {"all"}


def test_a_stated_view_stays(write, read):
    text = "bag_id,sub_bag,path,label\na,back,front.jpg,x\na,,back_2.jpg,x\na,,roof.jpg,x\n"
    [bag] = read(write("m.csv", text)).bags
    assert [photo.sub_bag for photo in bag.photos] == ["back", "back", "untagged"]
