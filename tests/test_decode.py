import base64
import io
import struct
import zlib
from pathlib import Path

import cv2
import gdcm
import numpy as np
import pydicom
import pytest
from conftest import REAL_DATA, dicom, needs_real_data
from PIL import Image

import cxr_ray
from cxr_ray.demo.phantoms import Anatomy, draw_chest
from cxr_ray.imaging.decode import decode
from cxr_ray.imaging.file_checks import UnreadableImage

RNG = np.random.default_rng(0)
CLEAN = draw_chest(Anatomy.random(RNG), ["Effusion"], RNG, 96)[:, :80]
TWELVE = np.rint(CLEAN / 255 * 4095).astype(np.uint16)
SIGNED = TWELVE.astype(np.int16) - 2048


def saved(image, format="PNG", **options):
    data = io.BytesIO()
    picture = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    picture.save(data, format, **options)
    return data.getvalue()


def voi_table(first, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [4096, first, bits])
    item.add_new("LUTData", "OW", np.linspace(0, 2**bits - 1, 4096).round().astype("<u2").tobytes())
    return [item]


def modality_table():
    """It moves the values below the first entry of a VOI table, where uint16 would wrap round."""
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [4097, 0, 16])
    item.add_new("LUTData", "OW", np.r_[0, 100 + np.arange(4096)].astype("<u2").tobytes())
    return [item]


def bare(data):
    """As before DICOM had a file format: no preamble, and no group that names the encoding."""
    dataset, out = pydicom.dcmread(io.BytesIO(data)), io.BytesIO()
    del dataset.file_meta
    dataset.preamble = None
    dataset.save_as(out, implicit_vr=True, little_endian=True)
    return out.getvalue()


SAME = {
    "rgb": saved(Image.fromarray(CLEAN).convert("RGB")),
    "rgba": saved(Image.fromarray(CLEAN).convert("RGBA")),
    "grey and alpha": saved(Image.fromarray(CLEAN).convert("LA")),
    "palette": saved(Image.fromarray(CLEAN).convert("P").remap_palette(list(range(255, -1, -1)))),
    "16-bit": saved(CLEAN.astype(np.uint16) * 257),
    "12-in-16": saved(TWELVE),
    "16-bit rgb": cv2.imencode(".png", np.dstack([CLEAN.astype(np.uint16) * 257] * 3))[1].tobytes(),
    "tiff": saved(TWELVE, "TIFF"),
    "tiff, lzw": saved(CLEAN.astype(np.uint16) * 257, "TIFF", compression="tiff_lzw"),
    "tiff, float": saved(CLEAN / np.float32(255), "TIFF"),
    "tiff, white is zero": saved(4095 - TWELVE, "TIFF", tiffinfo={262: 0}),
    "tiff, white is zero, 8-bit": saved(CLEAN, "TIFF", tiffinfo={262: 0}),
    "webp": saved(CLEAN, "WEBP", lossless=True),
    "jpeg 2000": saved(CLEAN, "JPEG2000"),
    "dicom": dicom(TWELVE),
    "dicom, 8-bit": dicom(CLEAN),
    "dicom, rgb": dicom(np.dstack([CLEAN] * 3), "RGB"),
    "dicom, bare": bare(dicom(TWELVE)),
    "dicom, monochrome1": dicom(4095 - TWELVE, "MONOCHROME1"),
    "dicom, signed": dicom(SIGNED),
    "dicom, negative slope": dicom(4095 - TWELVE, RescaleSlope=-1, RescaleIntercept=4095),
    "dicom, rescale and window": dicom(
        SIGNED, RescaleSlope=2, RescaleIntercept=1000, WindowCenter=[1000, 5], WindowWidth=[8192, 9]
    ),
    "dicom, monochrome1 and window": dicom(
        5095 - TWELVE, "MONOCHROME1", WindowCenter=3048, WindowWidth=4096
    ),
    "dicom, voi table": dicom(TWELVE + 100, VOILUTSequence=voi_table(100, 16)),
    "dicom, voi table from zero": dicom(TWELVE, VOILUTSequence=voi_table(0, 16)),
    "dicom, 8-bit voi table": dicom(TWELVE, VOILUTSequence=voi_table(0, 8)),
    "dicom, empty voi item": dicom(TWELVE, VOILUTSequence=[pydicom.Dataset()]),
    "dicom, empty fields": dicom(
        TWELVE, VOILUTFunction="", RescaleSlope="", WindowCenter=2048, WindowWidth=4096
    ),
    "dicom, zero slope and width": dicom(TWELVE, RescaleSlope=0, WindowCenter=0, WindowWidth=0),
    "dicom, decimal comma": dicom(TWELVE + 9000, WindowCenter="11048.00", WindowWidth=4096).replace(
        b"11048.00", b"11048,00"
    ),
    "dicom, inverse shape": dicom(4095 - TWELVE, PresentationLUTShape="INVERSE"),
    "dicom, monochrome1 and inverse shape": dicom(
        4095 - TWELVE, "MONOCHROME1", PresentationLUTShape="INVERSE"
    ),
    "dicom, window for more bits": dicom(CLEAN, WindowCenter=2048, WindowWidth=4096),
    "dicom, window for fewer bits": dicom(TWELVE, WindowCenter=128, WindowWidth=256),
    "dicom, too few bits stored": dicom(TWELVE, BitsStored=10, HighBit=9),
    "dicom, overlay in a high bit": dicom(
        TWELVE | 2**15 * np.eye(96, 80, dtype="u2"), BitsStored=12, HighBit=11
    ),
    "dicom, in the high bits": dicom(
        TWELVE << 4, BitsStored=12, WindowCenter=2048, WindowWidth=4096
    ),
    "dicom, stale subsampling": dicom(
        np.dstack([CLEAN, *[np.full_like(CLEAN, 128)] * 2]),
        "YBR_FULL",
        PhotometricInterpretation="YBR_FULL_422",
    ),
    "dicom, negative slope and window": dicom(
        4095 - TWELVE, RescaleSlope=-1, RescaleIntercept=4095, WindowCenter=2048, WindowWidth=4096
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_every_encoding_gives_the_same_picture(tmp_path, name):
    (tmp_path / "any.jpg").write_bytes(SAME[name])
    np.testing.assert_array_equal(cxr_ray.read_image(tmp_path / "any.jpg"), CLEAN, strict=True)


@pytest.mark.parametrize(
    "syntax", ["JPEG2000Lossless", "JPEGLosslessProcess14_1", "JPEGLSLossless", "RLELossless"]
)
def test_compressed_dicom_gives_the_same_picture(tmp_path, syntax):
    path = tmp_path / "IM0001"
    path.write_bytes(dicom(TWELVE))
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    np.testing.assert_array_equal(cxr_ray.read_image(path), CLEAN)
    with pytest.raises(UnreadableImage, match="cut off"):
        decode(path.read_bytes()[:-2000])


def test_lossy_jpeg_of_twelve_bits():
    sample = Path(pydicom.__file__).parent / "data/test_files/JPGExtended.dcm"
    lossy = cxr_ray.read_image(sample).astype(float)
    other_encoding = cxr_ray.read_image(sample.with_name("JPEG2000.dcm")).astype(float)
    assert np.corrcoef(lossy.ravel(), other_encoding.ravel())[0, 1] > 0.8


def test_high_throughput_jpeg_2000():
    ramp = (np.add.outer(np.arange(8), np.arange(8)) * 292).astype(np.uint16)
    encoded_by_openjph = base64.b64decode(
        "/0//UQApQAAAAAAIAAAACAAAAAAAAAAAAAAACAAAAAgAAAAAAAAAAAABDwEB/1AACAACAAAACv9SAAwAAgABAAUEBE"
        "AB/1wAEyCIkJCQkJCQkJCQkJCQiIiI/2QAFwABT3BlbkpQSCBWZXIgMC4yNi4zLv+QAAoAAAAAAF0AAf+TwAAml/UF"
        "B3QAAADAABNAABMAZvoDB3QAZvoDB3QAwAATwAATgCCB9AKCdAAgBekAo1QAwAAqoAAVYEaMGDHyqnICdQBGGjFi5M"
        "BCAey2AP/Z"
    )
    dataset, data = pydicom.dcmread(io.BytesIO(dicom(ramp))), io.BytesIO()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    dataset.PixelData = pydicom.encaps.encapsulate([encoded_by_openjph])
    dataset.save_as(data, enforce_file_format=True)
    np.testing.assert_array_equal(decode(data.getvalue()), decode(dicom(ramp)))


@pytest.mark.parametrize(
    "tags",
    [
        {"ModalityLUTSequence": modality_table(), "VOILUTSequence": voi_table(100, 16)},
        {"PixelPaddingValue": 0, "WindowCenter": 2049, "WindowWidth": 4096},
    ],
    ids=["two tables", "padding and a window"],
)
def test_what_lies_outside_the_film_is_black(tags):
    is_inverted = "PixelPaddingValue" in tags
    stored = np.pad((4095 - TWELVE if is_inverted else TWELVE) + 1, 2)
    shown = decode(dicom(stored, "MONOCHROME1" if is_inverted else "MONOCHROME2", **tags))
    np.testing.assert_array_equal(shown, np.pad(CLEAN, 2))


def test_a_jpeg_that_lacks_only_its_end_marker_is_whole():
    whole = saved(CLEAN, "JPEG")
    np.testing.assert_array_equal(decode(whole[:-2]), decode(whole))


def test_a_narrow_range_of_levels_is_stretched():
    stretched = cv2.normalize(CLEAN, None, 0, 255, cv2.NORM_MINMAX)
    assert cv2.absdiff(decode(saved(TWELVE + 20_000)), stretched).max() <= 1


@pytest.mark.parametrize(
    "data",
    [
        saved(np.pad(TWELVE, 1, constant_values=65535)),
        dicom(np.pad(TWELVE, 1, constant_values=40_000), PixelPaddingValue=40_000),
        dicom(np.pad(TWELVE.astype(np.int16), 1, constant_values=-20)),
    ],
    ids=["burnt-in white", "padding", "a few negative"],
)
def test_a_few_outlying_values_do_not_squash_the_picture(data):
    assert cv2.absdiff(decode(data)[1:-1, 1:-1], CLEAN).max() <= 2


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {"quality": 100} if format == "JPEG" else {"lossless": True}
    image = decode(saved(np.rot90(CLEAN).copy(), format, exif=exif, **options))
    assert cv2.absdiff(image, CLEAN).max() <= 2


def png_claiming(side):
    header = b"IHDR" + struct.pack(">II", side, side) + saved(CLEAN)[24:29]
    return saved(CLEAN)[:12] + header + struct.pack(">I", zlib.crc32(header)) + saved(CLEAN)[33:]


BAD = {
    "empty": (b"", "empty"),
    "html": (b"\n<!doctype html><p>Not found", "HTML"),
    "junk": (b"junk" * 99, "not an image"),
    "half a png": (saved(CLEAN)[:-900], "PNG file is cut off"),
    "half a jpeg": (saved(CLEAN, "JPEG")[:-300], "JPEG file is cut off"),
    "half a tiff": (saved(CLEAN, "TIFF")[:-900], "cut off"),
    "half a dicom": (dicom(TWELVE)[:-900], "cut off"),
    "no pixels": (dicom(TWELVE, PixelData=None), "no pixels"),
    "frames": (dicom(np.stack([TWELVE] * 2)), "several frames"),
    "blank": (saved(np.zeros_like(CLEAN)), "blank"),
    "large png": (png_claiming(10_001), "over the limit"),
    "vast png": (png_claiming(90_000), "over the limit"),
    "vast dicom": (dicom(TWELVE, Rows=60_000, Columns=60_000), "over the limit"),
}


@pytest.mark.parametrize("name", BAD)
def test_an_unreadable_file_gives_its_cause(name):
    with pytest.raises(UnreadableImage, match=BAD[name][1]):
        decode(BAD[name][0])


@needs_real_data
def test_the_original_nih_files_agree_with_pillow():
    paths = list((REAL_DATA / "nih-originals").glob("*.png"))
    assert len(paths) == 24
    for path in paths:
        np.testing.assert_array_equal(cxr_ray.read_image(path), Image.open(path).convert("L"))
