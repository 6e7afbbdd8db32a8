"""A table's hospitals, scanners and other kept columns, from the table to the audit."""

import cv2
import numpy as np
import pandas as pd
import pytest
from conftest import (
    checked,
    dicom,
    listed,
    read_rows,
    tiny_study,
    touch,
    write_phantoms,
    write_rows,
)
from test_patients import table

import cxr_ray
from cxr_ray import InputError
from cxr_ray.catalog.images_file import images_from_arrow, images_to_arrow
from cxr_ray.evaluation.subgroups import subgroup_attributes


@pytest.mark.parametrize("heading", ["site", "Hospital", "InstitutionName"])
def test_a_column_of_hospitals_gives_the_sites(tmp_path, heading):
    hospitals = ["St Mary"] * 6 + ["st mary "] * 6 + ["North"] * 12 + ["Rare", ""]
    source = table(tmp_path, "a", range(26), **{heading: hospitals})
    sites = checked({"sources": {"s": source}}).images["site"]
    assert sites.value_counts().to_dict() == {"St Mary": 12, "North": 12, "s": 2}


def test_a_dicom_header_gives_the_site_and_the_scanner(tmp_path):
    for n in range(20):
        tags = {"InstitutionName": "AB"[n % 2], "Manufacturer": "GE", "ManufacturerModelName": "X"}
        touch(tmp_path, f"Mass/{n}.dcm", content=dicom(np.eye(8, dtype="u1"), **tags))
    images = listed("dicom", tmp_path).images
    assert (set(images["site"]), set(images["scanner"])) == ({"A", "B"}, {"GE X"})


def test_attributes_filter_and_keep_their_names_even_those_of_our_own_columns(tmp_path):
    columns = {"Ward": ["ICU", "ICU", "7"] * 20, "group": ["x"] * 60, "BMI": range(60)}
    study = {
        "sources": {"s": table(tmp_path, "a", range(60), **columns) | {"attributes": list(columns)}}
    }
    images = checked(study).images
    stored = images_to_arrow(images)
    assert stored.column_names[-3:] == ["Ward", "attribute:group", "BMI"]
    subgroups = subgroup_attributes(images_from_arrow(stored))
    assert set(subgroups["Ward"]) == {"ICU", "7"} and set(subgroups["group"]) == {"x"}
    assert set(subgroups["BMI"]) == {"0–19", "20–39", "40–59"}
    assert checked(study, "sources.s.filter={Ward: icu}").usable_count == 40
    assert checked(study, "sources.s.filter={Ward: 7, BMI: {min: 30}}").usable_count == 10
    with pytest.raises(InputError, match="needs a column `Bed`"):
        checked(study, "sources.s.attributes=Bed")
    with pytest.raises(InputError, match="add it to the source's `attributes`"):
        checked(study, "sources.s.filter={attributes: {Bed: a}}")


def test_two_hospitals_in_one_table_and_a_plate_are_caught_from_end_to_end(one_ray, tmp_path):
    write_phantoms(tmp_path, patients=60, size=128)
    rows = read_rows(tmp_path / "labels.csv")
    for row in rows:
        number = int(row["patient"][1:])
        is_north = number % 2 == 0
        findings = ["Local"] if is_north != (number % 7 == 0) else []
        if number % 3 == 0:
            film = cxr_ray.read_image(tmp_path / row["path"])
            film[24:32, 60:68] = 0
            cv2.imwrite(str(tmp_path / row["path"]), film)
            findings.append("Plate")
        row["labels"] = "|".join(findings) or "No Finding"
        row |= {"Hospital": "North" if is_north else "South", "Ward": "AB"[number // 30]}
    study = tiny_study(write_rows(tmp_path / "t.csv", rows), tmp_path / "store", report={})
    result = cxr_ray.run(study, tmp_path / "out", overrides=["sources.ward.attributes=Ward"])

    over_limit = result.audit.query("over_limit").set_index("class")["check"].to_dict()
    assert over_limit == {"Local": "source", "Plate": "mark_worst_source"}
    subgroups = (
        pd.read_csv(result.folder / "subgroups.csv").groupby("attribute")["subgroup"].agg(set)
    )
    assert (subgroups["site"], subgroups["Ward"]) == ({"North", "South"}, {"A", "B"})
    assert set(pd.read_parquet(result.folder / "images.parquet")["Ward"]) == {"A", "B"}
    assert "Place of the mark for Plate" in (result.folder / "report.html").read_text()
    assert "Marks that predict a class" in (result.folder / "cases.html").read_text()
    assert "burnt-in mark" in " ".join(cxr_ray.load_model(result.folder).cautions)
