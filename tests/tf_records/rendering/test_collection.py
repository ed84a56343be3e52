import csv
import subprocess
import sys

import joblib
import numpy as np
import pytest
import trimesh
from PIL import Image

import nested_mil_tf as mil
from tf_records.rendering.views import VIEWS, render_views
from tf_records.sources import read_source

SIDE = 24
# Where each collection puts an upright object's X (right), Y (up) and Z (front).
MODELNET = [[1, 0, 0], [0, 0, 1], [0, -1, 0]]
SHAPENET_V1 = [[0, 0, -1], [0, 1, 0], [1, 0, 0]]
SHAPENET_V2 = [[-1, 0, 0], [0, 1, 0], [0, 0, -1]]
LOPSIDED = trimesh.Trimesh(
    [[0, 0, 0], [3.1, 0.2, 0.1], [0.3, 2.2, 0.4], [0.9, 0.5, 1.7]],
    [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]],
)


@pytest.fixture(autouse=True)
def in_one_process():
    with joblib.parallel_config(backend="sequential"):
        yield


def write_mesh(path, axes=MODELNET):
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.Trimesh(LOPSIDED.vertices @ axes, LOPSIDED.faces).export(path)
    return path


@pytest.fixture
def meshes(tmp_path):
    for name in ("bed/train/bed_1", "bed/train/bed_2", "bed/test/bed_3", "sofa/train/sofa_1"):
        write_mesh(tmp_path / "meshes" / f"{name}.off")
    return tmp_path / "meshes"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def render(meshes, out, **flags):
    return read_source(mil.render(meshes, out, **{"image_size": SIDE} | flags)).bags


def pixels(photo):
    with Image.open(photo.content) as picture:
        return np.asarray(picture, int)


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("bed/train/bed_1.off", MODELNET),
        ("0123/abc/model.obj", SHAPENET_V1),
        ("0123/abc/models/model_normalized.obj", SHAPENET_V2),
    ],
)
def test_every_collection_is_stood_upright(tmp_path, out, name, axes):
    write_mesh(tmp_path / "meshes" / name, axes)
    (bag,) = render(tmp_path / "meshes", out)
    assert [photo.sub_bag for photo in bag.photos] == [view.sub_bag for view in VIEWS]
    drawn = [pixels(photo) for photo in bag.photos]
    np.testing.assert_allclose(drawn, render_views([LOPSIDED], SIDE), atol=1)


def test_modelnet_folders_give_labels_and_splits(meshes, out):
    write_mesh(meshes / "sofa/sofa_2.off")
    write_mesh(meshes / "__MACOSX/sofa/sofa_2.off")
    (meshes / "sofa/loop").symlink_to(meshes)
    assert [(bag.id, *bag.targets, bag.split) for bag in render(meshes, out)] == [
        ("bed/test/bed_3", ("bed",), "test"),
        ("bed/train/bed_1", ("bed",), "train"),
        ("bed/train/bed_2", ("bed",), "train"),
        ("sofa/sofa_2", ("sofa",), None),
        ("sofa/train/sofa_1", ("sofa",), "train"),
    ]


def test_a_model_under_two_synsets_is_two_bags_of_one_group(tmp_path, out):
    for synset in ("0123", "0456"):
        write_mesh(tmp_path / "meshes" / synset / "abc/model.obj")
    assert [(bag.id, *bag.targets, bag.group) for bag in render(tmp_path / "meshes", out)] == [
        ("0123/abc", ("0123",), "abc"),
        ("0456/abc", ("0456",), "abc"),
    ]


@pytest.mark.parametrize(
    ("texture", "colour"), [("../images/green.png", (0, 1, 0)), ("../../green.png", (1, 0, 0))]
)
def test_textures_come_from_the_models_own_folder_only(tmp_path, out, texture, colour):
    models = tmp_path / "meshes/0123/abc/models"
    models.mkdir(parents=True)
    (models.parent / "images").mkdir()
    Image.new("RGB", (2, 2), "lime").save(models / texture)
    (models / "paint.mtl").write_text(f"newmtl paint\nKd 1 0 0\nmap_Kd {texture}\n")
    (models / "model_normalized.obj").write_text(
        "mtllib paint.mtl\nv -1 -1 0\nv 1 -1 0\nv 0 1 0\nvt 0 0\nusemtl paint\nf 1/1 2/1 3/1\n"
    )
    (bag,) = render(tmp_path / "meshes", out)
    assert tuple(pixels(bag.photos[2])[SIDE // 2, SIDE // 2] > 0) == colour


def test_unreadable_meshes_are_listed_and_tried_again(meshes, out):
    names = ("bed/test/bed_3.off", "bed/train/bed_1.off", "bed/train/bed_2.off")
    garbled, cut, joined = (meshes / name for name in names)
    whole = cut.read_text()
    garbled.write_text("not a mesh")
    cut.write_text("\n".join(whole.strip().splitlines()[:-1]))
    joined.write_text(whole.replace("OFF\n", "OFF"))
    assert [bag.id for bag in render(meshes, out)] == ["bed/train/bed_2", "sofa/train/sofa_1"]
    first, second = (out / "unreadable.txt").read_text().splitlines()
    assert first.startswith(f"{garbled}: The file can't be read as a mesh")
    assert second.startswith(f"{cut}: The file is cut short")

    for path in (garbled, cut):
        path.write_text(whole)
    assert len(render(meshes, out)) == 4
    assert (out / "unreadable.txt").read_text() == ""


def test_resuming_draws_only_what_is_missing_or_half_written(meshes, out):
    render(meshes, out)
    whole = {path: path.read_bytes() for path in out.rglob("*.png")}
    missing, cut, empty = (
        out / "views" / n / "back_angled.png"
        for n in ("bed/train/bed_1", "bed/train/bed_2", "bed/test/bed_3")
    )
    missing.unlink()
    cut.write_bytes(whole[cut][:-20])
    empty.write_bytes(b"")
    (meshes / "sofa/train/sofa_1.off").write_text("no longer read")
    assert len(render(meshes, out)) == 4
    assert {path: path.read_bytes() for path in out.rglob("*.png")} == whole


@pytest.mark.parametrize(("share", "labels"), [(0.25, {"bed", "sofa"}), (0.26, {"bed"})])
def test_classes_under_the_share_are_not_drawn(meshes, out, share, labels):
    assert {bag.targets[0][0] for bag in render(meshes, out, min_class_share=share)} == labels
    assert {path.name for path in (out / "views").iterdir()} == labels


def test_changed_settings_are_refused(meshes, out):
    render(meshes, out)
    with pytest.raises(mil.InputError, match="--image_size=24, not 32"):
        render(meshes, out, image_size=32)
    with pytest.raises(mil.InputError, match=r"--meshes=.*meshes, not .*bed"):
        render(meshes / "bed", out)


@pytest.mark.parametrize("name", ["manifest.csv", "render.json"])
def test_a_folder_of_someone_elses_is_left_alone(meshes, out, name):
    out.mkdir()
    (out / name).write_text("[1]")
    with pytest.raises(mil.InputError, match="was not made by `render`"):
        render(meshes, out)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [(name, "[1]")]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"meshes": "absent"}, "absent is not a folder"),
        ({"meshes": "empty"}, "empty holds no meshes"),
        ({"out": "meshes/bed/test/bed_3.off"}, "is a file"),
        ({"out": "ram://views"}, "is not local"),
        ({"image_size": 8}, "--image_size=8 is out of range"),
        ({"min_class_share": 1}, "For 1%, give 0.01"),
        ({"min_class_share": 0.8}, "the largest has 75.0%"),
    ],
)
def test_mistakes_are_told_before_anything_is_written(meshes, out, monkeypatch, changed, message):
    monkeypatch.chdir(out.parent)
    (out.parent / "empty").mkdir()
    with pytest.raises(mil.InputError, match=message):
        mil.render(**{"meshes": meshes, "out": out} | changed)
    assert not out.exists()


def test_no_manifest_is_written_when_nothing_can_be_read(meshes, out):
    (meshes / "sofa/train/sofa_1.off").write_text("")
    with pytest.raises(mil.InputError, match=r"No mesh in .* could be read"):
        render(meshes / "sofa", out)
    assert not (out / "manifest.csv").exists()


@pytest.mark.slow
def test_worker_processes_render_without_tensorflow(meshes, out):
    (out.parent / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    script = "import nested_mil_tf; nested_mil_tf.render('meshes', 'out', image_size=16)"
    subprocess.run([sys.executable, "-c", script], cwd=out.parent, check=True)
    rows = list(csv.DictReader((out / "manifest.csv").read_text().splitlines()))
    assert [Image.open(out / row["path"]).size for row in rows] == [(16, 16)] * 24
