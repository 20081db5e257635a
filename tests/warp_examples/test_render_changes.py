"""Pictures and USD of particles that come and go, of materials, and of walls that move, wear and vanish."""

import imageio.v3 as iio
import numpy as np
import pytest
import warp as wp
from scripted import FACES, PLATE, Script, play, rows_at, scripted

from warp_examples.core.scenery import Scenery, Surface, SurfaceState
from warp_examples.errors import InputError
from warp_examples.render import legends
from warp_examples.render.context import open_window
from warp_examples.render.fonts import font_for, one_line, shortened
from warp_examples.render.framing import Framing
from warp_examples.render.palette import SWATCHES


@pytest.fixture
def pictures(need, tmp_path):
    """Draws a script in this process, and gives its frames."""
    try:
        open_window((16, 16), "", False, wp.get_device("cpu")).close()
    except InputError:
        need(False, "needs OpenGL through EGL, such as Mesa's")

    def draw(script, *flags):
        assert play("--quiet", "--size", "400x240", "--output", tmp_path, *flags, example=scripted(script)) == 0
        return [iio.imread(path).astype(int) for path in sorted(tmp_path.glob("frame_*.png"))]

    return draw


def hued(picture, color):
    """Which pixels have the hue of this colour, however they are lit."""
    tint, wanted = picture - picture.mean(axis=2, keepdims=True), color - np.mean(color)
    length = np.linalg.norm(tint, axis=2)
    return (length > 30) & (tint @ wanted > 0.985 * length * np.linalg.norm(wanted))


def test_pictures_follow_the_count_in_the_materials_colours(pictures, device):
    script = Script(counts=(0, 0, 3, 1500, 0, 40, 0), gone_at=0)
    frames = pictures(script, "--color", "material", "--device", device, "--frames", 6)
    for color in SWATCHES[:2]:
        empty, few, many, emptied, some, last = (hued(frame[:, :320], color).sum() for frame in frames)
        assert empty == emptied == last == 0 < few < some < many
        assert hued(frames[0][:60, 320:], color).any()
    assert not hued(frames[2], SWATCHES[2]).any()


def test_a_wall_moves_reddens_and_vanishes_under_a_steady_camera(pictures):
    frames = pictures(Script(counts=(0,), wear=1e-6), "--color", "material")
    red = [frame[..., 0] - frame[..., 2] for frame in frames]
    worn = [np.argwhere(redness[110:] > 40) for redness in red]
    assert len(worn[0]) > 100 and worn[2][:, 1].mean() > worn[0][:, 1].mean() + 1
    assert red[2][110:].max() < red[1][110:].max()  # 3 of 5 µm, after 2 of 2 µm
    assert (red[0][70:110, 280:] > 40).any() and not (red[3][60:] > 40).any()
    assert np.abs(frames[3] - frames[4]).mean() < 0.5


def test_usd_follows_the_count_the_materials_and_the_walls(tmp_path):
    usd = pytest.importorskip("pxr.Usd")
    from pxr import UsdGeom

    assert play("--quiet", "--color", "material", "--output", tmp_path / "a.usda") == 0
    stage = usd.Stage.Open(str(tmp_path / "a.usda"))
    points = UsdGeom.Points(stage.GetPrimAtPath("/World/Particles"))
    wall = UsdGeom.Mesh(stage.GetPrimAtPath("/World/Wall1"))
    for code, count in enumerate((0, 3, 1500, 0, 40), 1):
        rows = rows_at(code, count)
        assert list(points.GetIdsAttr().Get(code)) == rows["id"].tolist()
        assert np.allclose(np.reshape(points.GetPointsAttr().Get(code), (count, 3)), rows["position"])
        assert list(points.GetWidthsAttr().Get(code)) == pytest.approx(2 * rows["radius"])
        colors = np.reshape(points.GetDisplayColorAttr().Get(code), (count, 3))
        assert np.allclose(255 * colors ** (1 / 2.2), SWATCHES[rows["material"]], atol=0.01)
        assert wall.ComputeVisibility(code) == ("inherited" if code < 4 else "invisible")
        assert wall.ComputeLocalToWorldTransform(code)[3][1] == pytest.approx(0.1 * code)


def shifted(*shift, present=True):
    transform = np.eye(4)
    transform[:3, 3] = shift
    return [SurfaceState(transform, present)]


def test_the_view_holds_where_walls_have_been_but_lets_a_runaway_go():
    framing = Framing(Scenery(surfaces=[Surface("plate", PLATE, FACES)]), keep_particles=False)
    assert framing.update(None, shifted(0, 0, 0, present=False)) is None
    start = framing.update(None, shifted(0, 0, 0))
    assert np.allclose(start, [PLATE[0], PLATE[2]])
    assert np.allclose(framing.update(None, shifted(50, 0, 0)), start)
    swept = framing.update(None, shifted(0, 0.3, 0))
    assert np.allclose(swept - start, [[0, 0, 0], [0, 0.3, 0]])
    assert np.array_equal(framing.update(None, shifted(0, 0, 0)), swept)
    assert np.array_equal(framing.update(None, shifted(0, 9, 0, present=False)), swept)
    assert framing.update(None, shifted(0, 1000, 0))[1, 1] == pytest.approx(0.6)


def test_the_view_holds_the_inflow_the_floor_below_and_where_particles_have_been():
    framing = Framing(Scenery(floor=-1.0, bounds=np.array([[0, 0, 2], [1, 1, 3]])), keep_particles=True)
    assert framing.update(None, []).tolist() == [[0, 0, -1], [1, 1, 3]]
    framing.update(np.array([[0, 0, 0], [4, 1, 1]]), [])
    assert framing.update(None, []).tolist() == [[0, 0, -1], [4, 1, 3]]


def test_a_legend_of_many_long_names_fits_its_room():
    names = tuple(f"очень\nдлинное имя {'x' * 500} {number}" for number in range(300))
    height, width, _ = legends.categories("material", names, 1.0, (200, 150)).shape
    assert 100 < height <= 150 and 150 < width <= 201
    font = font_for("гравий", 14)
    assert bytes(font.getmask("ж")) != bytes(font.getmask("ы"))
    assert shortened(one_line(names[299]), font, 150).endswith(" 299")
    assert len({tuple(color) for color in SWATCHES[:100]}) == 100


@pytest.mark.parametrize(("deepest", "top"), [(0, 0), (1e-6, 1e-6), (1.1e-6, 2e-6), (3e-3, 5e-3), (0.7, 1)])
def test_the_wear_scale_ends_at_a_round_depth(deepest, top):
    assert legends.wear_top(deepest) == pytest.approx(top)
