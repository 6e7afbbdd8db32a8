"""A run folder's results are never stale and never lost, whatever happens to it."""

import dataclasses
import json
import shutil

import pandas as pd
import pytest
from conftest import read_rows, stamps, tiny_study, write_rows

import cxr_ray
from cxr_ray import InputError, RunError
from cxr_ray.cluster import stream
from cxr_ray.evaluation import summary
from cxr_ray.imaging.file_checks import UnreadableImage
from cxr_ray.stages import evaluate, report
from cxr_ray.stages.preparing import workers
from cxr_ray.storage.folder import Folder

MODEL = "models/repeat0-fold0-seed0.safetensors"


@pytest.fixture
def run(plain_run, tmp_path):
    return shutil.copytree(plain_run, tmp_path / "run")


def results(folder):
    """The time of each file that a user reads."""
    files = stamps(folder).items()
    return {name: time for name, time in files if not name.startswith((".", "log", "timings"))}


def zero_second_half(file):
    data = file.read_bytes()
    file.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def test_an_update_that_fails_leaves_every_result_as_it_was(run, plain_study, phantoms, tmp_path):
    (tmp_path / "file").write_text("not a folder, and not weights")
    (tmp_path / "w.pth").symlink_to(tmp_path / "file")
    before = results(run)
    for setting, error, message in [
        (f"store={tmp_path}/file/store", InputError, "cannot write"),
        (f"network.weights={tmp_path}/w.pth", InputError, "not a whole"),
        ("train.learning_rate=1e30", RunError, "2 of 2 runs failed.*lower train.learning_rate"),
    ]:
        with pytest.raises(error, match=message):
            cxr_ray.run(plain_study, run, overrides=["split.seed=1", setting], update=True)
        assert results(run) == before
    assert len(cxr_ray.load_model(run).predict(phantoms / "images/0000_0.png")) == 1
    cxr_ray.run(plain_study, run)
    assert results(run) == before
    log = (run / "log.txt").read_text()
    assert "in _train_epoch" in log and "FloatingPointError" in log and "in _train_runs" in log


def test_one_failed_run_fails_a_new_study_and_the_others_are_kept(
    one_ray, plain_study, tmp_path, monkeypatch
):
    monkeypatch.setattr("cxr_ray.cluster.failures.RETRIES", 0)  # test_retries.py covers them.
    cxr_ray.run(plain_study, tmp_path, until="select")
    obstacle = tmp_path / ".cxr-ray/pending" / MODEL
    obstacle.parent.mkdir(parents=True)
    obstacle.symlink_to(tmp_path / "no/such/folder")
    with pytest.raises(RunError, match=r"1 of 2 runs failed.*fold0-seed0: FileNotFound") as failure:
        cxr_ray.run(plain_study, tmp_path)
    assert "log.txt" in failure.value.__notes__[0]
    assert "in train_and_store" in (tmp_path / "log.txt").read_text()
    assert not (tmp_path / "metrics.csv").exists() and not (tmp_path / "report.html").exists()
    obstacle.unlink()
    (finished,) = tmp_path.glob(".cxr-ray/pending/.cxr-ray/runs/*.json")
    seconds = json.loads(finished.read_text())["history"][0][-1]
    cxr_ray.run(plain_study, tmp_path, overrides=["resources.runs_at_once=2"])
    assert round(seconds, 9) in set(pd.read_csv(tmp_path / "history.csv")["seconds"].round(9))


def test_an_interrupted_publication_is_refused_by_readers_and_then_completed(
    run, plain_study, monkeypatch
):
    move, moved = Folder.move, []

    def move_twice(*arguments):
        if len(moved) == 2:
            raise KeyboardInterrupt
        moved.append(move(*arguments))

    settings = ["description=New", "audit.enabled=false"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "move", move_twice)
        cxr_ray.run(plain_study, run, overrides=settings, update=True)
    with pytest.raises(InputError, match="finishes"):
        cxr_ray.load_model(run)
    cxr_ray.run(plain_study, run, overrides=settings)
    assert "New" in (run / "report.html").read_text() and not (run / "audit.csv").exists()
    assert "not audited" in cxr_ray.load_model(run / MODEL).cautions[0]


def test_damage_of_the_same_size_is_seen_and_repaired(run, plain_run, plain_study, store, tmp_path):
    own_store = shutil.copytree(store, tmp_path / "store")
    shards = list(own_store.glob("*/*.bin"))
    for file in [*shards, run / MODEL, run / "predictions.parquet", run / "metrics.csv"]:
        zero_second_half(file)
    with pytest.raises(InputError, match="damaged") as refusal:
        cxr_ray.load_model(run)
    assert "delete" not in str(refusal.value).lower()
    cxr_ray.run(plain_study, run, overrides=[f"store={own_store}"])
    for name in ("predictions.parquet", "metrics.csv", MODEL):
        assert (run / name).read_bytes() == (plain_run / name).read_bytes()


def test_a_corrected_metric_and_report_reach_a_finished_folder(run, plain_study, monkeypatch):
    before = results(run)
    real = summary.class_metrics
    monkeypatch.setattr(summary, "class_metrics", lambda *arrays: real(*arrays) / 2)
    # The stage's version is still the same, so the stored metrics are used.
    assert cxr_ray.run(plain_study, run).metrics["mean"].max() > 0.5

    monkeypatch.setattr(evaluate, "EVALUATE", dataclasses.replace(evaluate.EVALUATE, version=99))
    cxr_ray.run(plain_study, run)
    assert pd.read_csv(run / "metrics.csv").query("metric == 'auroc'")["mean"].max() <= 0.5
    changed = {name for name, time in results(run).items() if time != before[name]}
    assert "report.html" in changed and not changed & {MODEL, "predictions.parquet"}

    before = results(run)
    monkeypatch.setattr(report, "REPORT", dataclasses.replace(report.REPORT, version=99))
    cxr_ray.run(plain_study, run)
    changed = {name for name, time in results(run).items() if time != before[name]}
    assert {name.partition("/")[0] for name in changed} == {"report.html", "figures"}


def test_other_sites_train_again_although_images_and_labels_are_the_same(
    one_ray, phantoms, store, tmp_path
):
    rows = [row | {"path": phantoms / row["path"]} for row in read_rows(phantoms / "labels.csv")]
    rows = [row | {"view": "PA" if row["patient"] < "P0024" else "AP"} for row in rows]
    table, copy = (write_rows(tmp_path / name, rows) for name in ("a.csv", "b.csv"))
    study = tiny_study(table, store, audit={"enabled": False})
    source = {"kind": "table", "path": str(table)}
    study["sources"] = {view: source | {"filter": {"view": view}} for view in ("AP", "PA")}
    out = cxr_ray.run(study, tmp_path / "out").folder
    splits = pd.read_parquet(out / "splits.parquet")
    assert "offset per source" not in (out / "report.html").read_text()
    cxr_ray.run(study, out, overrides=[f"sources.PA.path={copy}"], update=True)
    pd.testing.assert_frame_equal(pd.read_parquet(out / "splits.parquet"), splits)
    assert "offset per source" in (out / "report.html").read_text()


def test_a_file_that_failed_is_tried_again_by_a_better_decoder(
    one_ray, phantoms, tmp_path, monkeypatch
):
    read = workers.read_listed_file

    def refuse_one(path, *arguments):
        if path.endswith("0001_0.png"):
            raise UnreadableImage("this decoder lacks a plugin")
        return read(path, *arguments)

    def in_this_process(cluster, rows, task, *actor):
        return [task(rows)]

    def excluded(out, **options):
        cxr_ray.run(study, tmp_path / out, until="prepare", **options)
        return pd.read_parquet(tmp_path / out / "images.parquet")["excluded"].count()

    study = tiny_study(
        phantoms / "labels.csv", tmp_path / "store", prepare={"duplicates": "identical"}
    )
    study["sources"]["ward"]["partial"] = True
    monkeypatch.setattr(stream, "stream_batches", in_this_process)
    with monkeypatch.context() as patch:
        patch.setattr(workers, "read_listed_file", refuse_one)
        assert excluded("first") == 1
    assert excluded("second") == 0
    assert excluded("first", update=True) == 0


def test_an_edited_table_stays_and_an_update_keeps_a_copy(run, plain_run, plain_study, capsys):
    edited = (run / "metrics.csv").read_text() + "my own row\n"
    (run / "metrics.csv").write_text(edited)
    cxr_ray.run(plain_study, run)
    assert (run / "metrics.csv").read_text() == edited
    assert "metrics.csv was edited" in capsys.readouterr().err
    cxr_ray.run(plain_study, run, update=True)
    assert (run / "metrics.csv").read_bytes() == (plain_run / "metrics.csv").read_bytes()
    assert [file.read_text() for file in run.glob("previous/*/*")] == [edited]


def test_stray_files_block_nothing_and_stay(run, plain_study):
    folders = [
        "",
        "models",
        *(f".cxr-ray/{name}" for name in ("", "runs", "checkpoints", "search")),
    ]
    for folder in folders:
        (run / folder).mkdir(exist_ok=True)
        for name, content in ((".DS_Store", b"\0\0\0\1Bud1"), ("notes.json", b"[1]")):
            (run / folder / name).write_bytes(content)
    before = stamps(run)
    cxr_ray.run(plain_study, run)
    assert stamps(run) == before and cxr_ray.load_model(run).classes


def test_a_file_that_is_not_ours_gets_no_advice_to_delete_it(tmp_path):
    (tmp_path / "thesis.safetensors").write_bytes(b"something else")
    with pytest.raises(InputError, match="not a model file") as refusal:
        cxr_ray.load_model(tmp_path / "thesis.safetensors")
    assert "delete" not in str(refusal.value).lower()
