import numpy as np
import pytest
import trimesh
from PIL import Image
from trimesh.visual import TextureVisuals
from trimesh.visual.material import SimpleMaterial

from tf_records.errors import InputError
from tf_records.rendering.views import VIEWS, render_views

RED, GREEN, BLUE, YELLOW = (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0)
CYAN, MAGENTA = (0, 1, 1), (1, 0, 1)
FRONT = VIEWS[2:3]


def painted_cube():
    paints = {(0, 1, 0): RED, (0, 0, 1): GREEN, (0, 0, -1): BLUE}
    paints |= {(1, 0, 0): YELLOW, (-1, 0, 0): CYAN, (0, -1, 0): MAGENTA}
    cube = trimesh.creation.box()
    cube.visual.face_colors = [
        np.multiply(paints[tuple(normal.round())], 255) for normal in cube.face_normals
    ]
    return cube


def square(visual=None):
    corners = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
    return trimesh.Trimesh(corners, [[0, 1, 2], [0, 2, 3]], visual=visual, process=False)


def hues(picture):
    return np.asarray(picture) > 0


def area(picture, colour):
    return (hues(picture) == colour).all(axis=2).sum()


def test_each_view_shows_its_side_straight_and_thirty_degrees_off():
    expected = {"top": (RED, YELLOW), "front": (GREEN, YELLOW), "back": (BLUE, CYAN)}
    whole_face = 192**2 / 3
    assert [view.sub_bag for view in VIEWS] == ["top", "top", "front", "front", "back", "back"]
    for view, picture in zip(VIEWS, render_views([painted_cube()], 192), strict=True):
        angle = np.radians(30 if view.name == "angled" else 0)
        shares = [area(picture, colour) / whole_face for colour in expected[view.sub_bag]]
        np.testing.assert_allclose(shares, [np.cos(angle), np.sin(angle)], atol=0.03)


def test_position_scale_and_winding_change_nothing():
    moved = painted_cube().apply_scale(1024).apply_translation([2048, -512, 0])
    moved.invert()
    np.testing.assert_allclose(
        render_views([moved], 32), render_views([painted_cube()], 32), atol=1
    )


def test_the_light_is_not_at_the_camera():
    (picture,) = render_views([trimesh.creation.icosphere(2)], 32, FRONT)
    assert picture.getpixel((9, 9))[0] > picture.getpixel((22, 22))[0] + 40


def test_the_farther_of_two_parallel_faces_is_darker():
    parts = [square(), square().apply_translation([1, 0, -2])]
    (picture,) = render_views(parts, 32, FRONT)
    assert picture.getpixel((11, 16))[0] > picture.getpixel((20, 16))[0] + 20


def test_a_texture_is_drawn_the_right_way_round():
    texture = np.array([[RED, GREEN], [BLUE, YELLOW]], np.uint8).repeat(8, 0).repeat(8, 1) * 255
    visual = TextureVisuals(uv=square().vertices[:, :2], image=Image.fromarray(texture))
    (picture,) = render_views([square(visual)], 32, FRONT)
    np.testing.assert_array_equal(hues(picture)[10::11, 10::11], [[RED, GREEN], [BLUE, YELLOW]])


def test_each_part_keeps_its_own_material():
    left = square(TextureVisuals(material=SimpleMaterial(diffuse=[255, 0, 0, 255])))
    right = square(TextureVisuals(material=SimpleMaterial(diffuse=[0, 0, 255, 255]).to_pbr()))
    (picture,) = render_views([left, right.apply_translation([1, 0, 0])], 32, FRONT)
    np.testing.assert_array_equal(hues(picture)[16, [8, 24]], [RED, BLUE])
    assert picture.getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("corners", [[], np.ones((3, 3)), [[0, 0, 0], [1, 0, 0], [0, np.nan, 0]]])
def test_a_mesh_with_nothing_to_draw_is_refused(corners):
    parts = [trimesh.Trimesh(corners, [[0, 1, 2]], process=False)] if len(corners) else []
    with pytest.raises(InputError, match="no faces to draw"):
        render_views(parts, 32)
