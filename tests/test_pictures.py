"""Pictures as people save them, and the views made from them."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from clap_nb import InputError, find_pictures
from clap_nb.library.images import check_pictures, read_picture
from clap_nb.library.views import Preprocessing, plan_views, render_views

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
STORED = {  # How a camera stores PIXELS under each orientation tag
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


def shown(path):
    """The pixels read from a file, which must be the same when the user opens it first."""
    with Image.open(path) as opened:
        assert read_picture(opened).tobytes() == read_picture(path).tobytes()
    return np.asarray(read_picture(path))


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientation(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation]).save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    assert np.array_equal(shown(tmp_path / f"a.{suffix}"), PIXELS)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_sixteen_bits(tmp_path, suffix):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(shown(tmp_path / f"a.{suffix}"), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_transparent_palette_entry_is_white(tmp_path, suffix):
    image = Image.fromarray(np.array([[0, 1]], np.uint8))
    image.putpalette([255, 0, 255, 10, 20, 30])
    image.save(tmp_path / f"a.{suffix}", transparency=0)
    assert shown(tmp_path / f"a.{suffix}").tolist() == [[[255, 255, 255], [10, 20, 30]]]


def test_heic(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.new("RGB", (64, 48), (200, 40, 90))).save(tmp_path / "IMG.HEIC")
    (path,) = find_pictures(tmp_path)
    assert np.abs(np.asarray(read_picture(path)) - np.array([200, 40, 90])).max() < 5


def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    png = bytearray((tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", 20_000, 12_501)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(InputError, match="a.png: it is 20000 x 12501.*250 megapixels"):
        check_pictures([tmp_path / "a.png"])


@pytest.mark.filterwarnings("error")
def test_pillows_lower_limit_does_not_apply_and_is_put_back(tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(tmp_path / "a.tiff", compression="tiff_lzw")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(read_picture(tmp_path / "a.tiff"), PIXELS)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_links_are_followed_but_not_round_in_circles(photos, tmp_path):
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "red").symlink_to(photos / "red")
    (photos / "red" / "again").symlink_to(photos / "red")
    assert len(find_pictures(tmp_path / "linked")) == 3


@given(
    size=st.tuples(st.integers(1, 3000), st.integers(1, 40)),
    tall=st.booleans(),
    mode=st.sampled_from(["shortest", "squash"]),
    seed=st.integers(0, 99),
)
def test_views_of_any_shape_stay_inside_the_picture(size, tall, mode, seed):
    image = Image.new("RGB", size[::-1] if tall else size, (9, 99, 199))
    how = Preprocessing((24, 32), (0, 0, 0), (1, 1, 1), resize_mode=mode)
    for view in render_views(
        image, plan_views(5, ("centre", "mirror", "mild", "strong"), seed), how
    ):
        assert view.getcolors() == [(24 * 32, (9, 99, 199))]
