"""The commands as users call them. Those that start a Ray of their own are slow tests."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import time
from ipaddress import ip_address

import pandas as pd
import psutil
import pytest
from conftest import command, command_line, save_study, tiny_study
from typer.testing import CliRunner

from cxr_ray.cli import app

TIMEOUT = 600


@pytest.fixture(scope="module")
def study(phantoms, tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    select = {"method": "varpedis"}
    values = tiny_study(
        phantoms / "labels.csv", root / "store", select=select, report={}, prepare={}
    )
    return save_study(root / "study.yaml", values)


@pytest.fixture(scope="module")
def watched(study, tmp_path_factory):
    """A whole run with an empty home and no Ray settings, and every request sent to a listener."""
    home, out, logs = (tmp_path_factory.mktemp(name) for name in ("home", "out", "logs"))
    with (
        socket.create_server(("127.0.0.1", 0)) as proxy,
        open(logs / "out", "w") as stdout,
        open(logs / "err", "w") as stderr,
    ):
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), **dict.fromkeys(names, url)}
        arguments = command_line("run", study, "--out", out)
        process = psutil.Popen(arguments, env=environment, stdout=stdout, stderr=stderr)
        addresses, family = set(), set()
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family |= {process, *process.children(recursive=True)}
            for member in family:
                with contextlib.suppress(psutil.Error):
                    for link in member.net_connections():
                        addresses |= {end.ip for end in (link.laddr, link.raddr) if end}
            time.sleep(0.5)
        heard = select.select([proxy], [], [], 0)[0]
    texts = {name: (logs / name).read_text() for name in ("out", "err")}
    assert process.returncode == 0, texts["err"]
    return {
        "folder": out,
        "home": home,
        "heard": heard,
        "addresses": addresses,
        "family": family,
    } | texts


def survivors(processes):
    _, alive = psutil.wait_procs(processes, timeout=40)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.slow
def test_our_ray_stays_on_loopback_calls_nobody_and_leaves_nothing(watched):
    addresses = [ip_address(text.removeprefix("::ffff:")) for text in watched["addresses"]]
    assert addresses and all(address.is_loopback for address in addresses), addresses
    assert not watched["heard"]
    left = {path.name for path in watched["home"].rglob("*") if "ray" in path.name.lower()}
    assert not left
    assert not survivors(watched["family"])


@pytest.mark.slow
def test_the_terminal_has_progress_and_a_summary_but_none_of_rays_noise(watched):
    stages = {line.split(":")[0] for line in watched["err"].splitlines()}
    assert stages == {
        "Reading files",
        "Embedding device",
        "Preparing images",
        "Training device",
        "Finding duplicates",
        "Splitting and selecting",
        "Training 2 runs",
        "Auditing",
        "Evaluating",
        "Explaining cases",
    }
    assert watched["out"].split()[:2] == ["Class", "AUROC"]
    assert "2 runs: 2 folds by patient" in watched["out"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_an_interrupted_command_leaves_no_process(study, tmp_path, stop):
    settings = ("--set", "train.epochs=500", "--set", "select.method=all")
    arguments = ("run", study, "--out", tmp_path, *settings)
    process = psutil.Popen(command_line(*arguments), stderr=subprocess.PIPE, text=True)
    checkpoints = tmp_path / ".cxr-ray/checkpoints"
    while not any(path.stem > "000002" for path in checkpoints.glob("*/*.json")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    family = process.children(recursive=True)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode != 0 and not survivors(family)
    assert not (tmp_path / "metrics.csv").exists()


def test_check_counts_without_importing_ray_or_torch(study):
    result = command("check", study, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "pandas" in imported and not {"ray", "torch"} & imported
    assert "Patients among those 48" in " ".join(result.stdout.split())
    assert "2 runs" in result.stdout


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", "nearest is `train.epochs`"),
        ("sources.ward.path=absent.csv", "absent.csv does not exist"),
        ("sources.ward.kind=[b]x[/b]", "--set sources.ward.kind=[b]x[/b]"),
        ("split.folds=60", "at least 60 patients"),
        ("network.weights=absent.pth", "network.weights"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_before_any_work(study, tmp_path, override, message):
    result = command("run", study, "--out", tmp_path / "out", "--set", override)
    assert result.returncode == 2
    assert len(result.stderr.splitlines()) == 1 and message in result.stderr
    assert not (tmp_path / "out").exists()


def test_the_demo_says_that_it_is_synthetic_and_shuffled_labels_give_chance(
    one_ray, store, tmp_path
):
    tiny = [
        "network={architecture: tiny, weights: random}",
        "train={size: 32, epochs: 10, batch_size: 16, learning_rate: 0.01, precision: float32}",
        "split.folds=2",
        "select.method=all",
        "prepare.duplicates=identical",
        "report.images=false",
        "resources={cpus: 1, runs_at_once: 1}",
        f"store={store}",
    ]
    settings = [word for override in tiny for word in ("--set", override)]
    means = {}
    for name, flags in (("true", []), ("shuffled", ["--shuffle-labels"])):
        result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path / name), *settings, *flags])
        assert "synthetic" in result.stdout, result.exception
        assert "synthetic" in (tmp_path / name / "report.html").read_text()
        metrics = pd.read_csv(tmp_path / name / "metrics.csv").set_index(["class", "metric"])
        assert not pd.read_csv(tmp_path / name / "audit.csv")["confounded"].any()
        means[name] = metrics["mean"]["mean", "auroc"]
    assert means["true"] > 0.8
    assert means["shuffled"] == pytest.approx(0.5, abs=0.06)


def test_an_address_where_nothing_listens_is_refused(study, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = command("run", study, "--out", tmp_path, "--address", address)
    assert result.returncode == 2
    assert result.stderr.startswith(f"Error: cannot join the Ray cluster at {address}")
