"""Folders of images as they unpack from Kaggle, at whichever level a user points to them."""

import json

import pytest
from conftest import checked, touch

from cxr_ray import InputError
from cxr_ray.check import check
from cxr_ray.report.notes import data_notes
from cxr_ray.starting.command import write_study
from cxr_ray.study.study_file import load_study

NAMES = [f"NORMAL/NORMAL2-IM-{n // 2:04}-000{n % 2}.jpeg" for n in range(30)]
NAMES += [f"PNEUMONIA/person{n // 4}_{('virus', 'bacteria')[n % 2]}_{n}.jpeg" for n in range(60)]


@pytest.fixture(autouse=True)
def download(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [f"{'test' if n % 10 < 2 else 'train'}/{name}" for n, name in enumerate(NAMES)]
    for top in ("chest_xray", "chest_xray/chest_xray", "__MACOSX/chest_xray"):
        touch(tmp_path / "archive" / top, *files)


def test_the_unpacked_folder_gives_a_study_of_pneumonia_in_children(capsys):
    write_study("archive")
    study, images, *_ = checked("archive.yaml")
    assert (study.classes, len(images)) == (("Pneumonia",), len(NAMES))
    assert "children aged 1 to 5" in data_notes(study, images)[0]
    check(load_study("archive.yaml"), as_json=True)
    assert "trains on the images in test/" in str(json.loads(capsys.readouterr().out)["notes"])


def test_a_start_that_many_names_share_is_no_patient():
    write_study("archive/chest_xray/train")
    assert checked("train.yaml").images["group"].value_counts().max() == 2


def test_pneumonia_is_no_exclusive_class_beside_its_causes():
    study = {"sources": {"kermany": {"path": "archive"}}, "task": {"kind": "multiclass"}}
    classes = checked(study).study.classes
    assert classes == ("Bacterial Pneumonia", "Viral Pneumonia", "No Finding")
    with pytest.raises(InputError, match="either Pneumonia or its causes"):
        checked(study, f"task.classes={['Pneumonia', *classes]}")


def test_a_beginners_mistakes_get_the_way_out():
    with pytest.raises(InputError, match="but archive/chest_xray does"):
        write_study("archive/chest-xray")
    with pytest.raises(InputError, match="cxr-ray init FOLDER"):
        load_study("archive")
