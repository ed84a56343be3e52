import io

import numpy as np
import pytest
import scipy.io

from tests.tf_records.sources.samples import labels
from tf_records import limits
from tf_records.schema import Schema

ARFF_HEADER = """% A comment
@relation r
@attribute id string
@attribute bag relational
  @attribute f1 numeric
  @attribute f2 numeric
@end bag
@attribute 'sea, calm' {0,1}
@ATTRIBUTE forêt {0,1}
@data
"""


def joined(values, mark=","):
    return mark.join(map(str, values))


def instance_rows(bags):
    return [(bag_id, label, row.tolist()) for bag_id, label, values in bags for row in values]


def as_headerless(bags):
    return "f.csv", "".join(f"{y},{b},{joined(x)}\n" for b, y, x in instance_rows(bags))


def as_named_columns(bags):
    names = joined((f"f{index}" for index in range(bags[0][2].shape[1])), ";")
    rows = [f"{b};{joined(x, ';').replace('.', ',')};{y}\r\n" for b, y, x in instance_rows(bags)]
    return "f.csv", f"Features\r\nBag ID;{names};Label\r\n" + "".join(rows)


def as_musk(bags):
    return "f.data", "".join(f"{b},{b}_1+1,{joined(x)},{y}.\n" for b, y, x in instance_rows(bags))


def as_arff(bags):
    features = "".join(f"@attribute f{index} numeric\n" for index in range(bags[0][2].shape[1]))
    header = f"@attribute id string\n@attribute case relational\n{features}@end case\n"
    rows = [
        f"""{b}, "{joined(map(joined, x.tolist()), chr(92) + "n")}", {y}\n""" for b, y, x in bags
    ]
    return "f.arff", header + "@attribute class {0,1}\n@data\n" + "".join(rows)


def as_prtools(bags, names=("0", "1")):
    ids, row_labels, features = zip(*instance_rows(bags), strict=True)
    lists = np.empty((2, 4), dtype=object)
    lists.fill(np.empty(0))
    lists[0, 0] = np.array(names)
    data_set = {
        "data": np.array(features),
        "nlab": np.array([[int(label) + 1] for label in row_labels]),
        "lablist": lists,
        "ident": {"milbag": np.array(ids)},
    }
    file = io.BytesIO()
    scipy.io.savemat(file, {"x": data_set})
    return "f.mat", file.getvalue()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("save", [as_headerless, as_named_columns, as_musk, as_arff, as_prtools])
def test_random_bags_come_back(save, seed, write, read):
    rng = np.random.default_rng(seed)
    width = rng.integers(1, 6)
    bags = [
        (bag_id, str(rng.integers(2)), rng.normal(size=(rng.integers(1, 5), width)).astype("f4"))
        for bag_id in ("007", "7", "NA", "1e5")
    ]
    source = read(write(*save(bags)))
    assert (source.schema.method, source.schema.target.task) == ("miml", "one_label")
    for bag, (bag_id, label, values) in zip(source.bags, bags, strict=True):
        [vectors] = bag.vectors
        assert (bag.id, labels(bag), vectors.sub_bag) == (bag_id, (label,), "all")
        np.testing.assert_array_equal(vectors.values, values, strict=True)


def test_one_positive_instance_makes_a_prtools_bag_positive(write, read):
    bags = [(bag, label, np.ones((1, 2))) for bag, label in ((1.0, "0"), (1.0, "1"), (2.0, "0"))]
    source = read(write(*as_prtools(bags, names=("negative", "positive"))))
    assert [(b.id, *labels(b)) for b in source.bags] == [("1", "positive"), ("2", "negative")]


def test_arff_labels(write, read, refusal):
    rows = "'a b','1,2\\n3,4',1,1\r\nc,\"5, 6\", 0, 0\r\nd,'7,8',?,?\r\n"
    path = write("f.arff", ARFF_HEADER + rows)
    xml = '<labels xmlns="urn:x"><label name="forêt"/><label name="{}"/></labels>'
    write("f.xml", xml.format("sea, calm"))
    source = read(path)
    assert [(bag.id, labels(bag), bag.vectors[0].values.tolist()) for bag in source.bags] == [
        ("a b", ("forêt", "sea, calm"), [[1, 2], [3, 4]]),
        ("c", (), [[5, 6]]),
        ("d", None, [[7, 8]]),
    ]
    assert (source.schema.target.task, source.schema.target.declared_classes) == (
        "several_labels",
        ("sea, calm", "forêt"),
    )
    assert "names 'sky'" in refusal(path, arff_labels=str(write("other.xml", xml.format("sky"))))


def test_a_feature_table_has_sub_bags_and_ignores_an_unnamed_index(write, read):
    text = ",bag,sub_bag,split,label,x\n0,a,L,test,y,1\n1,a,R,test,y,2\n2,a,l,test,y,3\n"
    [bag] = read(write("f.csv", text)).bags
    assert [(v.sub_bag, v.values.tolist()) for v in bag.vectors] == [
        ("l", [[1], [3]]),
        ("r", [[2]]),
    ]
    assert bag.split == "test"


def test_named_features_may_come_in_any_order(write, read):
    [bag] = read(write("f.csv", "f10,bag_id,F2,label,f1\n10,a,2,x,1\n")).bags
    assert bag.vectors[0].values.tolist() == [[1, 2, 10]]


def test_a_manifest_of_arrays(write, read, tmp_path):
    for name, values in {"a": [[1, 2], [3, 4]], "b": [5.5, 6], "c": [[7, 8]]}.items():
        np.save(tmp_path / f"{name}.npy", values)
    text = "bag_id,sub_bag,path,label\nq,L,a.npy,x\nq,R,c.npy,x\nq,l,b.npy,x\n"
    source = read(write("m.csv", text))
    assert source.schema.method == "miml"
    for _ in range(2):
        [bag] = source.bags
        assert (labels(bag), bag.photos) == (("x",), ())
        assert [(v.sub_bag, v.values.tolist()) for v in bag.vectors] == [
            ("l", [[1, 2], [3, 4], [5.5, 6]]),
            ("r", [[7, 8]]),
        ]


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("b.npy", np.ones((1, 3)), "3 features here and 2 in m.csv, row 2"),
        ("b.npy", np.array([[1, 2], [3, np.inf]]), "feature 2 of instance 2 is inf"),
        ("b.npy", np.ones((0, 2)), "0 instances"),
        ("b.npy", np.ones((1, 1, 2)), "float64 [1, 1, 2]"),
        ("b.npy", np.array([{}, {}]), "can't be read as a NumPy array"),
        ("absent.npy", np.ones(2), "absent.npy can't be read"),
        ("b.jpg", np.ones(2), "only photos or only arrays"),
    ],
)
def test_bad_arrays_are_explained(name, values, expected, write, refusal, tmp_path):
    np.save(tmp_path / "a.npy", np.ones(2))
    np.save(tmp_path / "b.npy", values)
    message = refusal(write("m.csv", f"bag_id,path,label\na,a.npy,x\nb,{name},y\n"))
    assert message.startswith("m.csv, row 3") and expected in message


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("f.csv", "1,a,1,2\n0,b,1,nan\n", "row 2: feature 2 is nan"),
        ("f.csv", "1,a,1,2\n0,b,1,1e39\n", "row 2: feature 2 is 1e+39"),
        ("f.csv", "1,a,1,2\n0,b,1\n", "row 2: an instance has 1 features here and 2"),
        ("f.csv", "1,a,1,2\n0,a,1,2\n", "row 2: case 'a' has label '0'"),
        ("f.csv", "bag_id,label,x,y\na,1,1,2\nb,0,,2\n", "row 3: feature 'x' is blank"),
        ("f.csv", "bag_id,label,y,x\na,1,NaN,2\n", "row 2: feature 'y' is nan"),
        ("f.csv", "bag_id,label,x,y\n", "a header and no rows"),
        ("f.csv", "y,id,f1,f2\n1,1,1,2\n", "no column 'bag_id'"),
        ("f.csv", "1,a,n/a,2\n", "row 1: feature 1 is 'n/a'"),
        ("f.data", "m,c,1,2,7\n", "row 1: the last value is '7'"),
        ("f.arff", ARFF_HEADER + "a,'1,2\\n1,2,3',0,1", "line 11, instance 2: there are 3"),
        ("f.arff", ARFF_HEADER + "a,'1,?',0,1", "feature 'f2' is '?'"),
        ("f.arff", ARFF_HEADER + "a,'1,2',0", "3 values, and the header declares 4"),
        ("f.arff", ARFF_HEADER + "a,'1,2',0,2", "label 'forêt' is '2'"),
        ("f.arff", ARFF_HEADER + "a,'1,2',0,1\n" * 2, "also in f.arff, line 11"),
        ("f.arff", ARFF_HEADER, "holds no cases"),
        ("f.arff", "@attribute x numeric\n@data\n1\n", "not multi-instance ARFF"),
        ("f.mat", "not MATLAB", "save -v7"),
    ],
)
def test_mistakes_are_explained(name, text, expected, write, refusal):
    assert expected in refusal(write(name, text))


def test_the_width_is_limited(write, refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FEATURE_WIDTH", 2)
    assert "has 3 features. Give it from 1 to 2" in refusal(write("f.csv", "1,a,1,2,3\n"))


def test_features_keep_their_names(write, read):
    assert read(write("f.csv", "f10,bag_id,F2,label\n1,a,2,x\n")).schema.feature_names == (
        "F2",
        "f10",
    )
    assert read(write("f.arff", ARFF_HEADER + "a,'1,2',0,1")).schema.feature_names == ("f1", "f2")
    assert read(write("f.csv", "1,a,1,2\n")).schema.feature_names == ()


@pytest.mark.parametrize("header", ["label,bag_id,f,g\n", ""])
def test_a_total_is_no_instance_and_a_repeat_is_one(header, write, read):
    source = read(write("f.csv", header + "1,a,1,2\n1,a,1,2\n,Total,2,4\n"))
    assert [bag.vectors[0].values.tolist() for bag in source.bags] == [[[1, 2], [1, 2]]]
    assert [item.name for item in source.left_out] == ["Total, 2, 4"]


def test_row_numbers_among_the_features_are_pointed_out(write, read):
    [warning] = read(write("f.csv", "Unnamed: 0,bag_id,label,f\n0,a,x,5\n")).warnings
    assert "'Unnamed: 0'" in warning


def test_arff_comments_and_weights(write, read, refusal):
    header = ARFF_HEADER.replace("@data", "@data % it's next").replace("{0,1}", "{0,1} % yes")
    path = write("f.arff", header + "'5% a','1,2,{3}\\n3,4',0,1, {0.5} % Ann's\nb,'5,6',1,0%\n")
    source = read(path)
    assert [(bag.id, labels(bag), bag.vectors[0].values.tolist()) for bag in source.bags] == [
        ("5% a", ("forêt",), [[1, 2], [3, 4]]),
        ("b", ("sea, calm",), [[5, 6]]),
    ]
    assert [(item.kind, item.name) for item in source.left_out] == [
        ("weight", "0.5"),
        ("weight", "3"),
    ]
    assert "absent.xml" in refusal(path, schema=Schema(), arff_labels="absent.xml")
