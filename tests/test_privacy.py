"""Folders that hold patients' data are closed to other users of the machine."""

import os
import stat

import pytest
from conftest import ROOT

import cxr_ray
from cxr_ray.storage.folder import Folder
from cxr_ray.study.run_folder import claim_folder

STORED = ROOT / "tests/stored"


@pytest.fixture(autouse=True)
def permissive_umask():
    before = os.umask(0o002)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode) & 0o777


@pytest.mark.parametrize("exists", [False, True])
def test_a_new_or_empty_run_folder_is_its_owners_alone(tmp_path, exists):
    if exists:
        (tmp_path / "run").mkdir()
    with claim_folder(tmp_path / "run"):
        assert mode(tmp_path / "run") == 0o700


def test_a_folder_that_is_set_up_for_a_group_stays_open_to_that_group(tmp_path):
    tmp_path.chmod(0o2775)
    with claim_folder(tmp_path / "runs/first"):
        assert mode(tmp_path / "runs/first") == 0o770


def test_a_folder_that_its_owner_has_opened_up_stays_so(tmp_path):
    (tmp_path / "file").touch()
    tmp_path.chmod(0o755)
    Folder(str(tmp_path)).create_private()
    assert mode(tmp_path) == 0o755


def test_exports_and_heat_maps_are_private(tmp_path):
    cxr_ray.export(STORED / "format4/run", tmp_path / "export", quiet=True)
    image = next(STORED.glob("format1/**/*.png"))
    cxr_ray.load_model(STORED / "format4/run").predict(image, heat_maps=tmp_path / "maps")
    assert mode(tmp_path / "export") == mode(tmp_path / "maps") == 0o700
