"""`cxr-ray init`, and the ready jobs that it writes."""

import shutil

import pytest
from conftest import ROOT, checked, command, touch, write_rows

from benchmarks.speed.mimic_size import write_download
from cxr_ray import InputError
from cxr_ray.catalog.findings import NIH_FINDINGS
from cxr_ray.starting.command import write_study
from cxr_ray.starting.ready_jobs import OWN_TABLE_JOB, ready_jobs
from cxr_ray.study.study_file import load_study


@pytest.mark.parametrize("name", ready_jobs())
def test_a_written_job_is_the_ready_one_with_comments_and_its_data_beside_it(name, tmp_path):
    write_study(str(tmp_path / name))
    written, ready = (load_study(home / f"{name}.yaml") for home in (tmp_path, ROOT / "jobs"))
    places = {"sources": {"__all__": {"path"}}}
    assert written.model_dump(exclude=places) == ready.model_dump(exclude=places)
    for source, settings in written.sources.items():
        assert settings.path == str(
            tmp_path / ("images.csv" if name == OWN_TABLE_JOB else f"data/{source}")
        )
    assert "# path: The source's folder" in (tmp_path / f"{name}.yaml").read_text()


def test_any_other_name_gives_the_defaults_for_a_table(phantoms, tmp_path):
    result = command("init", "ward 7", cwd=tmp_path)
    assert "cxr-ray check 'ward 7.yaml'" in result.stdout and "varpedis-paper" in result.stdout
    shutil.copytree(phantoms / "images", tmp_path / "images")
    shutil.copy(phantoms / "labels.csv", tmp_path / "images.csv")
    study = load_study(tmp_path / "ward 7.yaml")
    assert study == load_study(study.model_dump(include={"sources"}))
    assert checked(tmp_path / "ward 7.yaml").study.run_count == 5


def test_no_file_is_replaced(tmp_path):
    (tmp_path / "mine.yaml").write_text("mine")
    for name in ("mine", "mine.yaml", "mine.yaml/inside"):
        with pytest.raises(InputError, match="give another name"):
            write_study(f"{tmp_path}/{name}")
    assert (tmp_path / "mine.yaml").read_text() == "mine"


@pytest.mark.parametrize("name", ["", "studies/"])
def test_a_name_is_needed(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="a name"):
        write_study(name)


def test_the_official_job_takes_nihs_lists(tmp_path):
    write_study(str(tmp_path / "nih-official"))
    names, nih = [f"{n:08}_000.png" for n in range(60)], tmp_path / "data/nih"
    touch(nih / "images_001/images", *names)
    rows = [
        {"Image Index": name, "Finding Labels": NIH_FINDINGS[n % 14], "Patient ID": n}
        for n, name in enumerate(names)
    ]
    write_rows(nih / "Data_Entry_2017.csv", rows)
    (nih / "train_val_list.txt").write_text("\n".join(names[:40]))
    (nih / "test_list.txt").write_text("\n".join(names[40:]))
    found = checked(tmp_path / "nih-official.yaml")
    assert found.study.classes == NIH_FINDINGS and found.study.run_count == 1
    assert found.images["given_role"].tolist() == ["train"] * 40 + ["test"] * 20


def guessed(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    write_study(data)
    (study,) = tmp_path.glob("*.yaml")
    return checked(study)


def test_init_finds_unusual_columns_for_the_file_and_the_patient(tmp_path, monkeypatch):
    rows = [
        {"Bild: #1": f"{n}.png", "Fall": n // 2, "Mass": n % 2, "Scoliosis": n % 3 // 2}
        for n in range(24)
    ]
    touch(tmp_path / "my data", *(row["Bild: #1"] for row in rows))
    write_rows(tmp_path / "my data/2021 list.csv", rows)
    found = guessed(tmp_path, monkeypatch, "my data/2021 list.csv")
    assert found.images["group"].nunique() == 12 and found.study.classes == ("Mass", "Scoliosis")


def test_init_finds_the_patient_in_the_file_names_of_class_folders(tmp_path, monkeypatch):
    touch(
        tmp_path / "films", *(f"{['Mass', 'normal'][n // 12]}/p{n // 2}_{n}.png" for n in range(24))
    )
    assert guessed(tmp_path, monkeypatch, "films").images["group"].nunique() == 12


def test_init_recognises_a_published_set(tmp_path, monkeypatch):
    write_download(tmp_path / "download", images=500, exams=300, patients=100)
    (tmp_path / "download/study.yaml").unlink()
    assert guessed(tmp_path, monkeypatch, "download").study.sources["download"].kind == "mimic"


@pytest.mark.parametrize(("data", "cause"), [(".", "found no images"), ("x.csv", "does not exist")])
def test_init_says_when_there_is_no_data(tmp_path, monkeypatch, data, cause):
    with pytest.raises(InputError, match=cause):
        guessed(tmp_path, monkeypatch, data)


@pytest.mark.parametrize("name", ["201901{day:02}_P{patient}.png", "im{patient}{copy}.png"])
def test_init_takes_no_date_for_the_patient_and_keeps_an_original_with_its_copies(
    tmp_path, monkeypatch, name
):
    for n in range(40):
        file = name.format(day=1 + n % 9, patient=n // 4, copy=f"_aug{n % 4}" * (n % 4 > 0))
        touch(tmp_path / "films", f"{['Mass', 'normal'][n // 20]}/{file}")
    assert guessed(tmp_path, monkeypatch, "films").images["group"].nunique() == 10


def test_init_passes_over_tables_without_labels(tmp_path, monkeypatch):
    for part in ("train", "test"):
        touch(tmp_path / "d" / part, *(f"{n}.png" for n in range(12)))
    write_rows(tmp_path / "d/train.csv", [{"image": f"{n}.png", "Mass": n % 2} for n in range(12)])
    write_rows(tmp_path / "d/test.csv", [{"image": "0.png"}])
    write_rows(tmp_path / "d/sample_submission.csv", [{"image": "0.png", "Mass": 0}])
    assert guessed(tmp_path, monkeypatch, "d").images["path"].str.contains("/train/").all()


def test_init_says_what_keeps_its_study_from_being_read(tmp_path, monkeypatch):
    write_rows(tmp_path / "t.csv", [{"path": "0.png", "Mass": "maybe"}])
    with pytest.raises(InputError, match=r"t\.yaml was written.*Mass is 'maybe'"):
        guessed(tmp_path, monkeypatch, "t.csv")
