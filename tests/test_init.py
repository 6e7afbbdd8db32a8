"""`cxr-ray init`, and the ready jobs that it writes."""

import shutil

import pytest
from conftest import ROOT, checked, command, touch, write_rows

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
