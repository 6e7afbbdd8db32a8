"""One person is one group, however a study's sources name them."""

import numpy as np
import pandas as pd
import pytest
from conftest import checked, dicom, listed, read_rows, tiny_study, touch, write_rows
from hypothesis import given
from hypothesis import strategies as st

import cxr_ray
from cxr_ray import InputError
from cxr_ray.catalog.ids import normalise_id
from cxr_ray.catalog.listing import used_images
from cxr_ray.cohort.splits import make_folds
from cxr_ray.report import count_tables
from cxr_ray.report.methods import describe_design
from cxr_ray.stages.catalog import catalog_study, make_cohort
from cxr_ray.stages.preparing.grouping import group_duplicates
from cxr_ray.study.study_file import load_study, with_settings

SPELLINGS = ["{}", "{:08}", "{}.0", "{},00", " {:04} ", "{:,}"]


def table(folder, name, patients, heading="patient", **columns):
    """A source with a row for each of `patients`."""
    rows = [
        {"path": f"{name}{n}.png", "labels": "Mass" if n % 2 else "No Finding", heading: patient}
        | {column: values[n] for column, values in columns.items()}
        for n, patient in enumerate(patients)
    ]
    touch(folder, *(row["path"] for row in rows))
    return {"kind": "table", "path": str(write_rows(folder / f"{name}.csv", rows))}


def group_count(study, *overrides):
    return checked(study, *overrides).images["group"].nunique()


@pytest.fixture
def two_years(tmp_path):
    first, second = table(tmp_path, "a", range(20)), table(tmp_path, "b", range(10, 30))
    return {"sources": {"y2019": first, "y2020": second}}


def test_equal_ids_in_own_sources_are_one_person_unless_the_study_says_otherwise(two_years):
    assert group_count(two_years) == group_count(two_years, "patient_ids=shared") == 30
    assert group_count(two_years, "patient_ids=separate") == 40
    counts = count_tables.by_source(checked(two_years).images)
    assert list(counts.loc["Patients among those"]) == [20, 20, 30]


def test_a_held_out_source_with_equal_ids_asks_what_they_mean(two_years):
    held_out = "split={kind: source, test: y2020}"
    with pytest.raises(InputError, match=r"10 patient ids in common.*`patient_ids: separate`"):
        checked(two_years, held_out)
    assert group_count(two_years, held_out, "patient_ids=shared") == 30
    assert group_count(two_years, held_out, "patient_ids=separate") == 40


def test_spellings_of_one_id_agree_and_other_ids_stay_apart():
    same = [
        ["7", "00000007", "7.0", "\N{FULLWIDTH DIGIT SEVEN}"],
        ["P-007", "p7", "P 7"],
        ["1234", "1,234", "1234.00", "1.234E+03"],
    ]
    assert [len(set(map(normalise_id, ids))) for ids in same] == [1, 1, 1]
    different = ["7", "70", "7.1", "p7", "7p", "1-23", "12-3", "0", "*", "#", "7.000"]
    assert len(set(map(normalise_id, different))) == len(different)


def test_a_table_and_a_dicom_header_may_spell_an_id_differently(tmp_path):
    touch(tmp_path, "a.png")
    touch(tmp_path, "b.dcm", content=dicom(np.eye(8, dtype="u1"), PatientID="00000007"))
    (tmp_path / "t.csv").write_text("path,labels,MRN\na.png,Mass,7.0\nb.dcm,No Finding,\n")
    assert listed("table", tmp_path / "t.csv").images["group"].nunique() == 1


@pytest.mark.parametrize("heading", ["MRN", "pid", "patient_no", "Patient Number", "PatientID"])
def test_the_usual_headings_name_the_patient(tmp_path, heading):
    source = table(tmp_path, "a", [n // 2 for n in range(20)], heading)
    assert group_count({"sources": {"s": source}}) == 10


def test_a_plain_heading_wins_over_a_record_number(tmp_path):
    source = table(tmp_path, "a", [n // 2 for n in range(20)], "Patient ID", MRN=range(20))
    assert group_count({"sources": {"s": source}}) == 10


def test_an_unused_column_of_repeated_ids_stops_the_study_until_it_is_explained(tmp_path):
    study = {"sources": {"s": table(tmp_path, "a", [n // 2 for n in range(40)], "Fall")}}
    with pytest.raises(InputError, match=r"`columns: \{patient: 'Fall'\}`.*no_patient_ids"):
        checked(study)
    assert group_count(study, "sources.s.columns={patient: 'Fall'}") == 20
    found = checked(study, "sources.s.no_patient_ids=true")
    assert "5 folds by image" in describe_design(found.study, found.images)
    with pytest.raises(InputError, match="needs a column `Akte`"):
        checked(study, "sources.s.columns.patient=Akte")


def test_wards_dates_measurements_and_unique_numbers_are_no_patient_ids(tmp_path):
    rows = range(60)
    columns = {
        "ward": [n % 4 for n in rows],
        "taken": [f"2020-01-{1 + n // 3:02}" for n in rows],
        "Weight": [50 + n // 2 for n in rows],
        "spacing": [f"0.1{1 + n // 3}" for n in rows],
    }
    assert group_count({"sources": {"s": table(tmp_path, "a", rows, "accession", **columns)}}) == 60


@pytest.mark.parametrize("name", ["{:05}_{}.png", "IM-{:04}-000{}.jpeg", "case{}/day{}/view.png"])
@pytest.mark.parametrize("kind", ["folders", "table"])
def test_ids_in_file_names_stop_the_study_and_the_advised_pattern_finds_them(tmp_path, name, kind):
    rows = [
        {"path": f"{label}/{name.format(n // 2, n % 2)}", "labels": label}
        for n, label in enumerate(["Mass"] * 12 + ["normal"] * 12)
    ]
    touch(tmp_path, *(row["path"] for row in rows))
    path = tmp_path if kind == "folders" else write_rows(tmp_path / "t.csv", rows)
    with pytest.raises(InputError, match="seem to hold one") as refusal:
        listed(kind, path)
    pattern = str(refusal.value).split("patient_pattern: ")[1].split("`")[0]
    assert (
        listed(kind, path, f"sources.s.patient_pattern={pattern}").images["group"].nunique() == 12
    )


def test_kermanys_bacterial_and_viral_patients_are_numbered_apart(tmp_path):
    names = ["person1_bacteria_1", "person1_bacteria_2", "person1_virus_6"]
    touch(tmp_path, "train/NORMAL/IM-0001-0001.jpeg", *(f"train/PNEUMONIA/{n}.jpeg" for n in names))
    patients = listed("kermany", tmp_path).images["patient"]
    assert list(patients) == ["IM-0001", "person1_bacteria", "person1_bacteria", "person1_virus"]


def test_montgomerys_readings_join_the_images_of_one_patient(tmp_path):
    readings = ["normal", "TB", "Same pt as MCUCXR_0002_1", "TB (same pt as 0003_1)"]
    for number, reading in enumerate(readings, start=1):
        stem = f"MCUCXR_{number:04}_{int(number > 1)}"
        touch(tmp_path, f"CXR_png/{stem}.png")
        touch(tmp_path, f"ClinicalReadings/{stem}.txt", content=reading.encode())
    patients = listed("montgomery", tmp_path).images["patient"]
    assert list(patients) == ["MCUCXR_0001", *["MCUCXR_0002"] * 3]


def test_a_split_column_is_honoured_unless_the_study_names_a_kind(tmp_path):
    study = {"sources": {"s": table(tmp_path, "a", range(20), split=["train"] * 14 + ["test"] * 6)}}
    assert checked(study).study.split.kind == "given"
    assert checked(study, "split.seed=1").study.split.kind == "given"
    as_for_a_search = with_settings(load_study(study), {"prepare.size": 224}, "tune.space")
    assert catalog_study(as_for_a_search).study.split.kind == "given"
    assert checked(study, "split.kind=folds").study.split.kind == "folds"


@given(
    rows=st.lists(st.tuples(st.integers(995, 1010), st.sampled_from(SPELLINGS)), min_size=24),
    copies=st.lists(st.tuples(st.integers(0, 23), st.sampled_from("abc")), max_size=4),
)
def test_no_person_has_two_roles_whatever_the_spelling_the_source_and_the_copies(
    tmp_path_factory, rows, copies
):
    """Someone whose image was copied has a second id, with that copy and one more image."""
    folder = tmp_path_factory.mktemp("spelt")
    rows = [*rows, *((person, "{}") for person in range(6))]
    truth = [
        {"source": "abc"[n % 3], "person": person, "id": spelling.format(person), "exposure": n}
        for n, (person, spelling) in enumerate(rows)
    ]
    for number, (original, source) in enumerate(copies):
        alias = truth[original] | {"source": source, "id": f"alias{number}"}
        truth += [alias, alias | {"exposure": -1 - number}]
    truth = pd.DataFrame(truth)
    by_source = truth.groupby("source")
    sources = {name: table(folder, name, list(part["id"])) for name, part in by_source}
    truth.index = (
        truth["source"] + "/" + truth["source"] + by_source.cumcount().astype(str) + ".png"
    )

    study, images, *_ = checked({"sources": sources, "split": {"folds": 2}})
    exposures = images["image_id"].map(truth["exposure"])
    images = group_duplicates(images.assign(is_upright=True), exposures, has_given_roles=False)
    used = used_images(images)
    person = used["image_id"].map(truth["person"])
    assert len(used) == exposures.nunique() and used["group"].nunique() == person.nunique()
    for fold in make_folds(make_cohort(study, images), None, study.split, study.select):
        assert used.assign(role=fold.roles_N).groupby(person)["role"].nunique().max() == 1


def test_without_any_ids_the_headline_says_that_the_split_is_by_image(
    plain_run, phantoms, store, tmp_path
):
    rows = read_rows(phantoms / "labels.csv")
    rows = [{"path": phantoms / row["path"], "labels": row["labels"]} for row in rows]
    study = tiny_study(write_rows(tmp_path / "anonymous.csv", rows), store)
    cxr_ray.run(study, tmp_path / "out", overrides=["sources.ward.no_patient_ids=true"])
    page = (tmp_path / "out/report.html").read_text()
    assert "<h2>The split is by image" in page and "by patient" not in page
    assert "split is by image" not in (plain_run / "report.html").read_text()
    # This study looks only for identical copies, and so may not claim that there are no others.
    assert "were not looked for" in page and "No copies were found" not in page
