"""Each published source in its own layout."""

import json
import os
from base64 import b64encode
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from conftest import REAL_DATA, dicom, labels, listed, needs_real_data, touch

from cxr_ray import InputError
from cxr_ray.catalog.findings import NIH_FINDINGS
from cxr_ray.catalog.images_file import images_from_arrow, images_to_arrow
from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.records import parse_age
from cxr_ray.catalog.task import label_matrix
from cxr_ray.cohort.cohort import rarest_finding
from cxr_ray.stages.catalog import catalog_study
from cxr_ray.stages.preparing.grouping import group_duplicates
from cxr_ray.stages.preparing.workers import read_listed_file, with_display_suffixes
from cxr_ray.storage.hashing import hash_bytes
from cxr_ray.study.study_file import load_study

PIXELS = np.arange(64, dtype=np.uint16).reshape(8, 8)


def rows(images, *columns):
    return images[list(columns)].to_numpy().tolist()


def test_folders_give_class_role_and_patient(tmp_path):
    touch(tmp_path, "train/NORMAL/IM-1-1.jpeg", "test/Pneumonia/deep/person2_a.PNG", "loose.png")
    touch(tmp_path, "train/NORMAL/.DS_Store", "train/NORMAL/Thumbs.db", "__MACOSX/x.png", "a.txt")
    (tmp_path / "train/NORMAL/loop").symlink_to(tmp_path)
    pattern = r"sources.s.patient_pattern=(person\d+)|(IM-\d+)"
    found = listed("folders", tmp_path, pattern, "task.kind=multiclass")
    assert found.study.classes == ("Pneumonia", "No Finding")
    assert found.images[["patient", "given_role", "excluded"]].to_numpy().tolist() == [
        [None, None, "no label"],
        ["person2", "test", None],
        ["IM-1", "train", None],
    ]


def test_nih_in_its_full_layout(tmp_path):
    (tmp_path / "Data_Entry_2017.csv").write_text(
        "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Sex,View Position,"
        "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y],\n"
        "1_0.png,Hernia|Pleural_Thickening,0,1,058Y,M,PA,2682,2749,0.143,0.143,\n"
        "2_0.png,No Finding,0,2,412,F,AP,2682,2749,0.143,0.143\n"
    )
    (tmp_path / "train_val_list.txt").write_text("1_0.png\r\n")
    (tmp_path / "test_list.txt").write_text("2_0.png")
    touch(tmp_path, "images_001/images/1_0.png", "images_002/images/2_0.jpg")
    images = listed("nih", tmp_path).images
    assert images[["age", "sex", "given_role", "excluded"]].to_numpy().tolist() == [
        [58, "M", "train", None],
        [None, "F", "test", None],
    ]
    assert labels(images, "Hernia", "COVID-19", "Tuberculosis") == [[1, 0, -1], [0, 0, -1]]
    touch(tmp_path, "resized/1_0.png")
    with pytest.raises(InputError, match=r"row 2: 1_0\.png could be"):
        listed("nih", tmp_path)


@pytest.mark.parametrize(
    ("finding", "patient", "covid_pneumonia_normal"),
    [
        ("COVID-19", 2, [1, -1, 0]),
        ('"COVID-19, ARDS"', 2, [1, -1, 0]),
        ("Pneumonia/Viral/COVID-19", 2, [1, -1, 0]),
        ("Streptococcus", 2, [0, 1, 0]),
        ("Pneumocystis", 2, [0, 1, 0]),
        ("Pneumonia/Fungal/Aspergillosis", 2, [0, 1, 0]),
        ("Pneumonia/Aspiration", 2, [0, 1, 0]),
        ("ARDS", 2, [0, -1, 0]),
        ("No Finding", 2, [0, 0, 1]),
        ("No Finding", 1, [-1, 0, -1]),
        ("todo", 2, [-1, -1, -1]),
        ("Unknown", 2, [-1, -1, -1]),
    ],
)
def test_what_a_row_of_cohens_says(tmp_path, finding, patient, covid_pneumonia_normal):
    (tmp_path / "metadata.csv").write_text(
        "patientid,finding,view,modality,filename\n"
        f"1,COVID-19,PA,X-ray,a.jpg\n{patient},{finding},AP Supine,X-ray,b.jpg\n"
    )
    images = listed("cohen", tmp_path).images
    assert labels(images, "COVID-19", "Pneumonia", "No Finding")[1] == covid_pneumonia_normal
    assert labels(images, "Hernia") == [[-1], [-1]]
    assert list(images_from_arrow(images_to_arrow(images))["labels"]) == list(images["labels"])


@pytest.mark.parametrize(
    ("text", "years"), [("57,5", 57.5), ("018M", 1.5), ("50+", 50), ("5.75e+01", 57.5), ("?", None)]
)
def test_ages(text, years):
    assert parse_age(text) == years


@needs_real_data
def test_every_row_of_the_real_cohen_table_is_accounted_for():
    images = listed("cohen", REAL_DATA / "cohen").images
    assert Counter(images["excluded"]) == {
        None: 268,
        "CT, not a radiograph": 84,
        "lateral view": 57,
        "no label": 90,
        "file is missing": 7,
    }
    assert Counter(label_matrix(used_images(images), ["COVID-19"])[:, 0]) == {1: 194, 0: 68, -1: 6}


@needs_real_data
def test_the_real_nih_table_by_rarest_finding():
    images = listed("nih", REAL_DATA / "nih").images
    labels_NC = label_matrix(images, NIH_FINDINGS)
    assert (len(images), len(used_images(images)), images["group"].nunique()) == (
        112_120,
        2763,
        30_805,
    )
    assert ((labels_NC == 1).sum(axis=1) > 1).sum() == 20_796
    # What the paper's rule allows, with its 124 COVID-19 images.
    assert np.bincount(rarest_finding(labels_NC))[:-1].clip(max=1000).sum() + 124 == 13_351


def test_masks_are_no_radiographs_and_a_name_that_is_not_utf8_is_named(tmp_path):
    touch(tmp_path, "COVID/images/1.png", "COVID/masks/1.png")
    assert list(listed("folders", tmp_path).images["excluded"]) == [
        None,
        "a mask, not a radiograph",
    ]
    touch(tmp_path, os.fsdecode(b"COVID/caf\xe9.png"))
    with pytest.raises(InputError, match=r"caf.*not UTF-8"):
        listed("folders", tmp_path)


def test_a_plain_folder_takes_one_label(tmp_path):
    touch(tmp_path, "a.jpg", "case 2/b.png", "notes.txt")
    images = listed("folders", tmp_path, "sources.s.label=covid").images
    assert labels(images, "COVID-19", "Pneumonia") == [[1, -1], [1, -1]]


@pytest.mark.parametrize("kind", ["dicom", "folders", "table"])
def test_dicom_headers_give_patient_view_age_and_sex(tmp_path, kind):
    tags = {"PatientID": "0042", "PatientAge": "018M", "PatientSex": "F", "ViewPosition": "AP"}
    touch(tmp_path, "Mass/1", content=dicom(PIXELS, **tags))
    dates = {"PatientBirthDate": "19500601", "StudyDate": "20200531", "PatientID": "Anonymous"}
    touch(tmp_path, "Mass/2.dcm", content=dicom(PIXELS, ViewPosition="LL", **dates))
    touch(tmp_path, "Mass/3.dcm", content=dicom(PIXELS, Modality="CT"))
    (tmp_path / "t.csv").write_text("path,labels\nMass/1,Mass\nMass/2.dcm,Mass\nMass/3.dcm,Mass\n")
    images = listed(kind, tmp_path / "t.csv" if kind == "table" else tmp_path).images
    assert rows(images, "patient", "view", "age", "sex", "excluded") == [
        ["0042", "AP", 1.5, "F", None],
        [None, "lateral", 69, None, "lateral view"],
        [None, None, None, None, "CT, not a radiograph"],
    ]


def test_figure1_and_actualmed(tmp_path):
    text = "patientid,sex,age,finding,view,modality,notes\nC-3a,M,50+,COVID-19,AP erect,X-ray,38°\n"
    text += "C-3b,M,,,,X-ray,\nC-4,F,2,No finding,PA,X-ray,\n"
    touch(tmp_path, "metadata.csv", content=text.encode("cp1252"))
    touch(tmp_path, "images/C-3a.png", "images/C-3b.jpg", "images/C-4.jpg", "images/CR.1.2.png")
    images = listed("figure1", tmp_path).images
    assert rows(images, "patient", "view", "age", "excluded") == [
        ["C-3", "AP", 50, None],
        ["C-3", None, None, "no label"],
        ["C-4", "PA", 2, None],
    ]
    assert labels(images, "COVID-19") == [[1], [-1], [0]]
    touch(
        tmp_path, "metadata.csv", content=b"patientid,finding,imagename\nANON1,COVID-19,CR.1.2.png"
    )
    assert rows(listed("actualmed", tmp_path).images, "patient", "excluded") == [["ANON1", None]]


def test_covidgr(tmp_path):
    touch(tmp_path, "P/a.jpg", "P/b.jpg", "N/a.jpg")
    (tmp_path / "severity.csv").write_text("Name,Severity\na,NORMAL-PCR+\nb.jpg,SEVERE\n")
    images = listed("covidgr", tmp_path).images
    assert list(images["severity"]) == [None, "NORMAL-PCR+", "SEVERE"]
    assert labels(images, "COVID-19") == [[0], [1], [1]]


def test_rsna_has_a_row_per_box_no_patients_and_nihs_site(tmp_path):
    for name in "abc":
        data = dicom(PIXELS, PatientID=name, PatientSex="M", ViewPosition="PA")
        touch(tmp_path, f"stage_2_train_images/{name}.dcm", content=data)
    (tmp_path / "stage_2_detailed_class_info.csv").write_text(
        "patientId,class\na,Lung Opacity\na,Lung Opacity\nb,Normal\n"
        "c,No Lung Opacity / Not Normal\n"
    )
    images = listed("rsna", tmp_path).images
    assert rows(images, "patient", "sex", "site", "excluded") == [[None, "M", "nih", None]] * 3
    assert labels(images, "Pneumonia", "No Finding", "Mass") == [[1, 0, -1], [0, 1, -1], [0, 0, -1]]


@pytest.mark.parametrize(
    ("kind", "reading", "age", "sex"),
    [
        ("montgomery", "Patient's Sex: F \r\nPatient's Age: 027Y\r\nnormal", 27, "F"),
        ("shenzhen", "male 45yrs\nnormal", 45, "M"),
        ("shenzhen", " femal  18month\nnormal", 1.5, "F"),
    ],
)
def test_montgomery_and_shenzhen(tmp_path, kind, reading, age, sex):
    touch(tmp_path, "CXR_png/X_1_0.png", "CXR_png/X_2_1.png", "CXR_png/Thumbs.db")
    touch(tmp_path, "ClinicalReadings/X_1_0.txt", content=reading.encode())
    images = listed(kind, tmp_path).images
    assert rows(images, "patient", "age", "sex") == [["X_1", age, sex], ["X_2", None, None]]
    assert labels(images, "Tuberculosis", "COVID-19", "Mass") == [[0, 0, -1], [1, 0, -1]]


def test_bimcv(tmp_path):
    stem = "sub-S1/ses-E1/mod-rx/sub-S1_ses-E1_run-1_bp-chest_"
    fields = {"00280004": {"Value": ["MONOCHROME1"]}, "00100040": {"Value": ["F"]}, "00101010": {}}
    for name in (f"covid19_neg/{stem}vp-ap_dx", f"posi/{stem}vp-ll_cr", f"posi/{stem}vp-pa_cr"):
        touch(tmp_path, f"{name}.png")
        touch(tmp_path, f"{name}.json", content=json.dumps(fields).encode())
    touch(tmp_path, f"posi/{stem}ct.nii.gz")
    images = listed("bimcv", tmp_path).images
    assert rows(images, "patient", "view", "sex", "inverted", "excluded") == [
        ["sub-S1", "CT", None, False, "CT, not a radiograph"],
        ["sub-S1", "AP", "F", True, None],
        ["sub-S1", "lateral", "F", True, "lateral view"],
        ["sub-S1", "PA", "F", True, None],
    ]
    assert labels(used_images(images), "COVID-19") == [[0], [1]]


@needs_real_data
def test_the_real_hannover_kermany_and_brixia_files():
    hannover = used_images(listed("hannover", REAL_DATA / "hannover").images)
    assert (len(hannover), hannover["patient"].nunique()) == (243, 71)
    assert Counter(hannover["view"]) == {"AP": 194, "PA": 49}
    kermany = used_images(listed("kermany", REAL_DATA / "kermany").images)
    assert len(kermany) == kermany["patient"].count() == len(list(REAL_DATA.glob("ker*/*/*/*")))
    names = kermany["name"]
    expected = [names.str.contains(word) for word in ("PNEUMONIA", "bacteria", "COVID")]
    found = labels(kermany, "Pneumonia", "Bacterial Pneumonia", "COVID-19")
    np.testing.assert_array_equal(found, np.transpose(expected))
    severities = listed("cohen", REAL_DATA / "cohen").images.set_index("name")["severity"]
    assert severities["acute-respiratory-distress-syndrome-ards-1.jpg"] == "18"


@pytest.mark.parametrize("form", ["window", "table", "binary table"])
def test_bimcvs_images_are_shown_through_their_window(tmp_path, form):
    stored = (20_000 + 16 * np.arange(256, dtype=np.uint16)).reshape(16, 16)
    stored[0, 0] = 0  # Without the window, this pixel would squash the others.
    entries = np.arange(4081, dtype="<u2")
    data = (
        {"Value": entries.tolist()}
        if form == "table"
        else {"InlineBinary": b64encode(entries).decode()}
    )
    fields = {
        "00283010": {"Value": [{"00283002": {"Value": [4081, 20_000, 12]}, "00283006": data}]}
    }
    if form == "window":
        fields = {"00281050": {"Value": [22_040.5]}, "00281051": {"Value": [4081]}}
    fields["00280004"] = {"Value": ["MONOCHROME1"]}
    touch(tmp_path, "sub-1/sub-1_vp-pa.json", content=json.dumps(fields).encode())
    touch(tmp_path, "sub-1/sub-1_vp-pa.png", content=cv2.imencode(".png", stored)[1].tobytes())
    images = listed("bimcv", tmp_path).images
    digests = pd.Series([hash_bytes(Path(images["path"][0]).read_bytes())])
    shown = read_listed_file(images["path"][0], with_display_suffixes(digests, images)[0])
    np.testing.assert_array_equal(shown.ravel(), 255 - np.arange(256))


def test_a_damaged_dicom_file_is_still_listed(tmp_path):
    touch(tmp_path, "Mass/empty")
    touch(tmp_path, "Mass/page.dcm", "Mass/README", content=b"<html>")
    assert list(listed("dicom", tmp_path).images["name"]) == ["Mass/empty", "Mass/page.dcm"]


@pytest.mark.parametrize(("folder", "label"), [("BIMCV-COVID19-", 0), ("bimcv_neg", 0), ("b", 1)])
def test_bimcvs_partition_is_in_the_sources_own_folders(tmp_path, folder, label):
    root = tmp_path / "covid19_neg_and_posi" / folder
    touch(root, "sub-S1/sub-S1_vp-pa.png")
    assert labels(listed("bimcv", root).images, "COVID-19") == [[label]]


@needs_real_data
def test_a_film_that_cohen_calls_clear_disputes_hannovers_label():
    sources = {name: {"path": REAL_DATA / name} for name in ("cohen", "hannover")}
    images = catalog_study(load_study({"sources": sources})).images
    stems = images["path"].map(lambda path: Path(path).stem)[images["has_frontal_file"]]
    images.loc[images["source"] == "cohen", "severity"] = "7"
    images = group_duplicates(images.assign(is_upright=True), stems, has_given_roles=False)
    assert set(images["source"][images["duplicate_of"].notna()]) == {"cohen"}
    disputed = images[images["disputed"].notna()]
    assert sorted(disputed["name"]) == ["2c35005f", "ada8c494"]
    assert labels(disputed, "COVID-19") == [[-1], [-1]]
    assert (images[images["source"] == "hannover"]["severity"] == "7").sum() == 104
