"""The decoder's own process blames a file only for what the file causes."""

import sys

import cv2
import numpy as np
import pytest
from conftest import dicom

from cxr_ray.imaging import isolated_decoder
from cxr_ray.imaging.isolated_decoder import decode_isolated

PIXELS = np.arange(64, dtype=np.uint8).reshape(8, 8)


@pytest.fixture(autouse=True)
def empty_pool(monkeypatch):
    monkeypatch.setattr(isolated_decoder, "_idle_decoders", [])


def test_decoders_that_died_while_idle_do_not_count_against_a_file():
    decoders = [isolated_decoder._take_decoder() for _ in range(isolated_decoder.ATTEMPTS)]
    for process, _ in decoders:
        process.kill()
        process.wait()
    isolated_decoder._idle_decoders.extend(decoders)
    assert decode_isolated(cv2.imencode(".png", PIXELS)[1].tobytes()).shape == PIXELS.shape


def test_a_broken_library_is_not_taken_for_an_unreadable_file(tmp_path, monkeypatch):
    data = dicom(PIXELS)
    (tmp_path / "pydicom.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with pytest.raises(ImportError, match="a broken install"):
        decode_isolated(data)
