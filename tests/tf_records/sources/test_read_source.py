import random
import subprocess
import sys

import pytest

from tf_records.errors import InputError
from tf_records.tables import parse_values
from tf_records.tables import read as table_reading
from tf_records.tables.table import Table

SAMPLES = {
    "m.csv": 'bag_id,sub_bag,path,label,split\na,top,"1,2.jpg",x|y,train\nb,,2.jpg,y,val\n',
    "f.csv": "1,a,1.5,2\n0,b,3,4\n",
    "f.data": "a,1,1,2,1.\nb,2,3,4,0.\n",
    "f.arff": "@attribute id string\n@attribute b relational\n@attribute f real\n@end b\n"
    "@attribute x {0,1}\n@attribute y {0,1}\n@data\na,'1\\n2',0,1\n",
    "annotations/instances_val.json": '{"images":[{"id":1,"file_name":"a","width":9,"height":9}],'
    '"categories":[{"id":1,"name":"x"}],'
    '"annotations":[{"image_id":1,"category_id":1,"bbox":[1,2,3,4]}]}',
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_explained(name, write, read, tmp_path):
    rng = random.Random(0)
    outcomes = set()
    for _ in range(200):
        text, start = SAMPLES[name], rng.randrange(len(SAMPLES[name]))
        inserted = rng.choice(["", *",;\"'\n\r\0|-?{[1é"])
        path = write(name, text[:start] + inserted + text[start + rng.choice([0, 1, 4, 999]) :])
        try:
            ids = [bag.id for bag in read(tmp_path if "/" in name else path).bags]
        except InputError:
            outcomes.add("explained")
        else:
            assert len(set(ids)) == len(ids) > 0
            outcomes.add("read")
    assert outcomes == {"read", "explained"}


def test_what_is_not_a_source_is_explained(write, refusal, tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent.csv")
    assert "a .xls file is not a source" in refusal(write("old.xls"))
    assert "can't be read as a workbook" in refusal(write("m.xlsx", "bag_id,path"))


def test_only_what_is_needed_is_imported(write):
    script = (
        "import sys; from tf_records.sources import read_source\n"
        "assert not {'scipy', 'openpyxl', 'pandas'} & set(sys.modules)\n"
        "from tf_records.photos.prepared_bags import prepare_bags\n"
        "list(prepare_bags(read_source(sys.argv[1]).bags, 64))\n"
        "assert not {'tensorflow', 'fsspec', 'aiohttp'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, write("m.csv", SAMPLES["m.csv"])], check=True)


def test_a_split_column_takes_the_names_that_folders_do(write, read):
    table = write("m.csv", "bag_id,path,label,split\na,1,x,Training\nb,2,x,dev\nc,3,y,HOLDOUT\n")
    assert [bag.split for bag in read(table).bags] == ["train", "validation", "test"]


def test_inferring_and_reading_share_one_pass_and_one_parse(write, read, monkeypatch):
    calls = []

    def count_calls(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or function(*args))

    count_calls(Table, "rows")
    count_calls(parse_values, "spelling_of")
    count_calls(table_reading, "spelling_of")
    table = write("m.csv", "bag_id,path,label,size\na,p/1.jpg,x,1.5\nb,p/2.jpg,y,2.5\n")
    schema = read(table, input_columns=("size",)).schema
    assert calls == ["rows", "spelling_of", "spelling_of"]
    assert [bag.columns["size"] for bag in read(table, schema).bags] == ["1.5", "2.5"]
    assert calls == ["rows", "spelling_of", "spelling_of"] * 2
