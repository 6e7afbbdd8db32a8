"""DICOM as a PACS sends it, from its headers to a report."""

import json
import os

import numpy as np
import pandas as pd
import pydicom
import pytest
from conftest import checked, dicom, listed, touch
from hospital import write_export
from test_readers import PIXELS

import cxr_ray
from cxr_ray.catalog.pixel_views import exclude_other_views
from cxr_ray.check import check
from cxr_ray.starting.command import write_study
from cxr_ray.study.study_file import load_study

SECONDARY_CAPTURE = pydicom.uid.SecondaryCaptureImageStorage


def code(meaning):
    item = pydicom.Dataset()
    item.CodeMeaning = meaning
    return [item]


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ViewPosition": "", "PatientOrientation": ["P", "F"]}, "lateral"),
        ({"ViewCodeSequence": code("left lateral")}, "lateral"),
        ({"SeriesDescription": "W CHEST LAT"}, "lateral"),
        ({"ViewPosition": "LARGE LATERAL"}, "lateral"),
        ({"ViewPosition": "RLD"}, "a special view"),
        ({"BodyPartExamined": "EXTREMETY"}, "another part"),
        ({"AnatomicRegionSequence": code("Lumbar spine")}, "another part"),
        ({"SeriesDescription": "Knee AP"}, "another part"),
        ({"ViewPosition": "AP", "SeriesDescription": "Chest decubitus left"}, "a special view"),
        ({"ViewPosition": "AP", "StudyDescription": "XR KNEE"}, "another part"),
        ({"Modality": "RF"}, "RF"),
        ({"Modality": "SEG"}, "SEG"),
        ({"Modality": "OT"}, "a secondary capture"),
        ({"SOPClassUID": SECONDARY_CAPTURE, "ConversionType": "WSD"}, "a secondary capture"),
        ({"SeriesDescription": "Dose Report", "ViewPosition": "PA"}, "a screen capture"),
        ({"PresentationIntentType": "FOR PROCESSING", "ViewPosition": "PA"}, "a raw image"),
        ({"SOPClassUID": SECONDARY_CAPTURE, "ViewPosition": "PA"}, None),
        ({"SOPClassUID": SECONDARY_CAPTURE, "ConversionType": "DF"}, None),
        ({"BodyPartExamined": "PORTABLE CHEST", "PatientOrientation": ["L", "F"]}, None),
        ({"ViewPosition": "PA", "SeriesDescription": "Chest PA and lateral"}, None),
    ],
)
def test_every_header_that_tells_leaves_out_what_is_no_frontal_film(tmp_path, tags, reason):
    touch(tmp_path, "Mass/a", content=dicom(PIXELS, **tags))
    touch(tmp_path, "Mass/b", content=dicom(PIXELS))
    found, plain = listed("dicom", tmp_path).images["excluded"]
    assert plain is None and (found.startswith(reason) if reason else found is None)


def test_a_source_of_nothing_but_secondary_captures_is_used(tmp_path):
    touch(tmp_path, "Mass/a", "Mass/b", content=dicom(PIXELS, Modality="OT"))
    assert listed("dicom", tmp_path).images["excluded"].isna().all()


def test_the_pixels_judge_only_unknown_views_and_only_in_a_source_that_the_locator_knows():
    images = pd.DataFrame(
        {"source": ["a"] * 4 + ["patches"] * 2, "view": [None, None, None, "PA", None, None]}
    )
    is_frontal = pd.Series([True, True, False, False, False, False])
    excluded = exclude_other_views(images.assign(excluded=None), is_frontal)["excluded"]
    assert list(excluded.notna()) == [False, False, True, False, False, False]


def test_check_opens_only_the_files_of_a_large_table_whose_header_it_needs(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("cxr_ray.catalog.header_fields.MAX_HEADERS_FOR_A_QUICK_LOOK", 5)
    lines = [f"{n}.dcm,{n},{n % 2},{'PA' if n else ''}\n" for n in range(12)]
    touch(tmp_path, *(f"{n}.dcm" for n in range(12)), content=dicom(PIXELS, ViewPosition="LL"))
    (tmp_path / "t.csv").write_text("path,patient,Mass,view\n" + "".join(lines))
    check(load_study({"sources": {"table": {"path": tmp_path / "t.csv"}}}), as_json=True)
    summary = json.loads(capsys.readouterr().out)
    assert summary["used"] == 11 and "headers of 11 files were not read" in summary["notes"][0]
    assert listed("table", tmp_path / "t.csv").images["excluded"].notna().all()


@pytest.mark.parametrize("given", ["export", "export/reports.csv"])
def test_init_guesses_a_hospitals_export(tmp_path, monkeypatch, given):
    exams = write_export(tmp_path / "export", patients=16)
    monkeypatch.chdir(tmp_path)
    name = write_study(given).split()[1].removesuffix(".")
    study, images, *_ = checked(name)
    (source,) = study.sources.values()
    assert (source.blank, source.attributes) == ("negative", ("Ward", "Portable"))
    assert study.classes == ("Cardiomegaly", "Effusion")
    assert (len(images), images["group"].nunique()) == (2 * exams, 16)
    assert set(images["date"].str[:7]) >= {"2021-01", "2021-09"}
    assert "# No cell says 0" in (tmp_path / name).read_text()


def test_a_hospitals_export_goes_from_init_to_a_report(
    one_ray, store, plain_study, tmp_path, monkeypatch
):
    exams = write_export(tmp_path / "export")
    monkeypatch.chdir(tmp_path)
    write_study("export")
    quick = [
        f"{name}={json.dumps(values)}" for name, values in plain_study.items() if name != "sources"
    ]
    result = cxr_ray.run(os.path.abspath("export.yaml"), tmp_path / "out", overrides=quick)
    images = pd.read_parquet(result.folder / "images.parquet")
    used = images[images["excluded"].isna()]
    assert len(used) == exams and used["path"].str.endswith("SE1/IM1").all()
    assert images["excluded"].nunique() == 4
    assert {"Ward", "scanner"} <= set(pd.read_csv(result.folder / "subgroups.csv")["attribute"])
    assert np.isfinite(result.metrics.query("metric == 'auroc'")["mean"]).all()
