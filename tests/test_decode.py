import io

import cv2
import numpy as np
import pytest
from conftest import REAL_DATA, needs_real_data
from PIL import Image

import cxr_ray
from cxr_ray.demo.phantoms import Anatomy, draw
from cxr_ray.imaging.decode import UnreadableImage, decode

RNG = np.random.default_rng(0)
CLEAN = draw(Anatomy.random(RNG), ["Effusion"], RNG, 96)[:, :80]


def saved(image, format="PNG", **options):
    data = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        data, format, **options
    )
    return data.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        saved(Image.fromarray(CLEAN).convert("RGB")),
        saved(Image.fromarray(CLEAN).convert("RGBA")),
        saved(Image.fromarray(CLEAN).convert("P")),
        saved(CLEAN.astype(np.uint16) * 257),
        saved(np.rint(CLEAN / 255 * 4095).astype(np.uint16)),
        saved(np.rint(CLEAN / 255 * 4095).astype(np.uint16), "TIFF"),
        saved(CLEAN, "WEBP", lossless=True),
    ],
    ids=["rgb", "rgba", "palette", "16-bit", "12-in-16", "tiff", "webp"],
)
def test_every_encoding_gives_the_same_picture(tmp_path, data):
    (tmp_path / "any.jpg").write_bytes(data)
    np.testing.assert_array_equal(cxr_ray.read_image(tmp_path / "any.jpg"), CLEAN)


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = decode(saved(np.rot90(CLEAN).copy(), "JPEG", exif=exif, quality=100))
    assert cv2.absdiff(image, CLEAN).max() <= 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (saved(CLEAN)[:-900], "cut off"),
        (saved(CLEAN, "JPEG")[:-300], "cut off"),
        (saved(np.zeros_like(CLEAN)), "blank"),
    ],
    ids=["empty", "html", "half a png", "half a jpeg", "blank"],
)
def test_an_unreadable_file_gives_its_cause(data, cause):
    with pytest.raises(UnreadableImage, match=cause):
        decode(data)


@needs_real_data
def test_the_original_nih_files_agree_with_pillow():
    paths = list((REAL_DATA / "nih-originals").glob("*.png"))
    assert len(paths) == 24
    for path in paths:
        np.testing.assert_array_equal(cxr_ray.read_image(path), Image.open(path).convert("L"))
