"""Following a study: `status`, TensorBoard's curves, and a real local MLflow."""

import json
import shutil
import subprocess
import sys
import urllib.request

import psutil
import pytest
from conftest import command, command_line, save_study, stamps
from servers import eventually, free_port
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cxr_ray
from cxr_ray.status import describe_status


def status(folder):
    return " ".join(describe_status(folder))


def test_a_finished_study_says_so_and_has_its_curves(plain_run):
    before = stamps(plain_run)
    printed = command("status", plain_run).stdout
    assert printed.startswith("Finished") and "Models trained: 2 of 2" in printed
    assert stamps(plain_run) == before
    curves = EventAccumulator(str(plain_run / "tensorboard/repeat0-fold0-seed0")).Reload()
    history = (plain_run / "history.csv").read_text()
    assert [point.step for point in curves.Scalars("loss/validation")] == [1, 2]
    assert f"{curves.Scalars('loss/validation')[1].value:.7f}"[:6] in history
    with pytest.raises(cxr_ray.InputError, match="no run folder"):
        status(plain_run.parent)


def test_a_failed_update_is_told_apart_from_the_results_that_stay(plain_run, plain_study, tmp_path):
    out = shutil.copytree(plain_run, tmp_path / "run")
    with pytest.raises(cxr_ray.RunError):
        cxr_ray.run(plain_study, out, overrides=["train.learning_rate=1e30"], update=True)
    assert "the command failed" in status(out) and "earlier results stay" in status(out)
    cxr_ray.run(plain_study, out)
    assert status(out).startswith("Finished")


def end(process):
    for each in [*process.children(recursive=True), process]:
        each.kill()
    process.wait()


@pytest.mark.slow
def test_a_running_study_shows_its_progress_and_curves_until_it_is_killed(plain_study, tmp_path):
    study, out = save_study(tmp_path / "study.yaml", plain_study), tmp_path / "run"
    process = psutil.Popen(command_line("run", study, "--out", out, "--set", "train.epochs=2000"))
    try:
        eventually(lambda: len(list(out.glob("tensorboard/*/*"))) > 2)
        eventually(lambda: "Running: Training 2 runs" in status(out) and " left" in status(out))
    finally:
        process.suspend()
        end(process)
    assert status(out).startswith("Stopped") and "Models trained: 0 of 2" in status(out)


@pytest.fixture
def mlflow_server(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    port = free_port()
    options = ["--port", str(port), "--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]
    (tmp_path / "server").mkdir()
    line = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", *options]
    process = psutil.Popen(line, cwd=tmp_path / "server", stderr=subprocess.DEVNULL)

    def answers():
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    try:
        eventually(answers)
        yield f"http://127.0.0.1:{port}"
    finally:
        end(process)


@pytest.mark.slow
def test_mlflow_gets_each_result_once_and_nothing_of_a_patient(
    plain_run, plain_study, phantoms, mlflow_server, tmp_path
):
    from mlflow import MlflowClient

    out = shutil.copytree(plain_run, tmp_path / "run")
    with pytest.raises(cxr_ray.RunError, match="results are saved"):
        cxr_ray.run(plain_study, out, overrides=[f"tracking.mlflow=http://127.0.0.1:{free_port()}"])
    for _ in range(2):
        result = cxr_ray.run(plain_study, out, overrides=[f"tracking.mlflow={mlflow_server}"])
    client = MlflowClient(mlflow_server)
    (run,) = client.search_runs([client.get_experiment_by_name("cxr-ray").experiment_id])
    auroc = result.metrics.set_index(["class", "metric"])["mean"]["Mass", "auroc"]
    assert run.data.metrics["auroc/Mass"] == pytest.approx(auroc)
    assert run.data.params["train.epochs"] == "2"
    (report,) = (tmp_path / "server").rglob("*.html")
    assert report.read_text() == (out / "report.html").read_text()
    sent = json.dumps(run.to_dictionary()) + report.read_text()
    assert not [secret for secret in ("P0001", "0001_0.png", str(phantoms)) if secret in sent]
