"""The manual against the product. `make test-slow` also runs it, from a wheel."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import typer
import yaml
from conftest import ROOT, dicom, save_study, write_phantoms

import cxr_ray
from cxr_ray.catalog.readers import READERS, Reader
from cxr_ray.cli import app
from cxr_ray.learning.hardware import Hardware
from cxr_ray.stages.catalog import catalog_study
from cxr_ray.starting.ready_jobs import OWN_TABLE_JOB, ready_jobs
from cxr_ray.study.study_file import load_study
from scripts.api_reference import api_reference
from scripts.reference import reference

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("results/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
COMMANDS = typer.main.get_command(app).commands
ANY_STUDY = {"sources": {"nih": {"path": "nih"}}}


def blocks(page):
    """Language, file name or '', and text."""
    return re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', page.read_text(), re.M | re.S)


def test_the_reference_is_that_of_todays_settings():
    assert (ROOT / "docs/settings.md").read_text() == reference()
    assert (ROOT / "docs/api.md").read_text() == api_reference()


def test_every_command_reader_job_page_and_version_is_named():
    def text(name):
        return (ROOT / name).read_text()

    assert all(f"`cxr-ray {name} " in text("docs/study.md") for name in COMMANDS)
    assert all(
        f"`{kind}`" in text("docs/published-sets.md") + text("docs/own-data.md") for kind in READERS
    )
    for job in ready_jobs().keys() - {OWN_TABLE_JOB}:
        assert re.search(rf"`{job.removeprefix('covscreen-')}`|/{job}\.", text("docs/papers.md"))
    for page in PAGES[1:]:
        link = f"(docs/{page.name})" if page.parent.name == "docs" else f"({page.name})"
        if page.name != "README.md":
            assert link in text("README.md") + text("results/README.md"), page
    version = cxr_ray.__version__
    assert yaml.safe_load(text("CITATION.cff"))["version"] == version
    assert f"## {version}\n" in text("CHANGELOG.md")


@each_page
def test_links_and_the_files_that_it_names_exist(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
    named = re.findall(r"`([a-z_/]+\.py)`|\b((?:jobs|benchmarks|results)/[a-z_/-]+\.yaml)", text)
    modules = re.findall(r"python -m ((?:benchmarks|scripts)(?:\.\w+)+)", text)
    named = [parts for parts in named if parts[0] != "predict.py"]  # It is a file of an export.
    for name in [*map("".join, named), *(f"{name.replace('.', '/')}.py" for name in modules)]:
        assert (ROOT / name).exists() or (ROOT / "cxr_ray" / name).exists(), name


def commands_of(text):
    """Whole command lines. Those with a placeholder, such as STUDY or `[--out FILE]`, are none."""
    pattern = r"^(?:    )?cxr-ray ([a-z]+ .*)|`cxr-ray ([a-z]+ [^`]+--out [^`]+)`"
    lines = map("".join, re.findall(pattern, text.replace("\\\n", " "), re.M))
    return [line for line in lines if not re.search(r"\b(STUDY|DIR)\b|\[--", line)]


def parse_command(line, folder):
    """Parse the options, and load the study that the command names with its `--set` values."""
    name, *words = shlex.split(line.removesuffix("&"), comments=True)
    given = COMMANDS[name].make_context(name, words).params
    if given.get("study"):
        file = (ROOT if "/" in given["study"] else folder) / given["study"]
        load_study(file if file.exists() else ANY_STUDY, given["overrides"] or ())


def test_the_manuals_commands_are_understood(tmp_path):
    for page in PAGES:
        for _, name, text in blocks(page):
            if name:
                (tmp_path / name).write_text(text)
    lines = [line for page in PAGES for line in commands_of(page.read_text())]
    assert {line.split()[0] for line in lines} >= {"check", "run", "tune", "predict", "evaluate"}
    for line in lines:
        parse_command(line, tmp_path)

    with pytest.raises(cxr_ray.InputError, match=r"select\.budget"):
        parse_command("run first.yaml --out runs/all --set select.budgt=40", tmp_path)
    with pytest.raises(Exception, match="No such option"):
        parse_command("run first.yaml --out runs/all --updat", tmp_path)


def test_the_manuals_study_files_are_understood():
    studies = [text for page in PAGES for language, _, text in blocks(page) if language == "yaml"]
    assert len(studies) > 5
    for study in studies:
        # A block may show several ways to write one section.
        for part in study.splitlines() if study.startswith("resources") else [study]:
            load_study(ANY_STUDY | yaml.safe_load(part))


def test_the_reader_in_the_manual_reads(tmp_path, monkeypatch):
    (code,) = [b[2] for b in blocks(ROOT / "docs/add-a-source.md") if b[0] == "python"]
    exec(code, names := {})
    monkeypatch.setitem(READERS, "new", Reader(names["read"]))
    (tmp_path / "metadata.csv").write_text("file,diagnosis,subject\na.png,Mass,1\nb.png,normal,2\n")
    for name in "ab":
        (tmp_path / f"{name}.png").touch()
    found = catalog_study(load_study({"sources": {"new": {"path": tmp_path}}}))
    assert found.study.classes == ("Mass",)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, target = (tmp_path_factory.mktemp(name) for name in ("source", "installed"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for name in ("cxr_ray", "jobs"):
        shutil.copytree(ROOT / name, source / name, True, shutil.ignore_patterns("__pycache__"))
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, target, source], check=True)
    return source, target


@pytest.mark.slow
def test_the_wheel_has_every_file_and_job(installed):
    wanted, found = (
        {path.relative_to(root) for path in (root / "cxr_ray").rglob("*.*")} for root in installed
    )
    jobs = {Path(f"cxr_ray/jobs/{job.name}") for job in ROOT.glob("jobs/*.yaml")}
    assert wanted | jobs == found


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The files that the manual takes a reader to have."""
    workspace = tmp_path_factory.mktemp("workspace")
    write_phantoms(workspace, patients=20)
    (workspace / "labels.csv").rename(workspace / "ward7.csv")
    write_phantoms(workspace / "other", patients=8, seed=1)
    other = {"sources": {"other": {"kind": "table", "path": "other/labels.csv"}}}
    save_study(workspace / "other-hospital.yaml", other | {"patient_ids": "separate"})
    for name in ("new-images", "more-images"):
        shutil.copytree(workspace / "other/images", workspace / name)
    (workspace / "chest.dcm").write_bytes(
        dicom(cxr_ray.read_image(workspace / "new-images/0000_0.png"))
    )
    return workspace


@pytest.mark.slow
def test_the_manual_runs_from_a_wheel_outside_the_checkout(installed, workspace):
    target = installed[1]
    environment = os.environ | {
        "PATH": os.pathsep.join(
            [f"{target}/bin", os.path.dirname(sys.executable), os.environ["PATH"]]
        ),
        "PYTHONPATH": str(target),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "XDG_CACHE_HOME": str(workspace / "cache"),
    }
    shells = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}
    for page in PAGES:
        for language, name, text in blocks(page):
            if name:
                (workspace / name).write_text(text)
            elif language in shells:
                subprocess.run(
                    [*shells[language], text], cwd=workspace, env=environment, check=True
                )
    for run, least in (("demo", 0.9), ("all", 0.8)):
        metrics = pd.read_csv(workspace / f"runs/{run}/metrics.csv").set_index(["class", "metric"])
        assert metrics["mean"]["mean", "auroc"] > least
    image, graph = workspace / "chest.dcm", workspace / "exported-ward7/model.onnx"
    pixels = cxr_ray.load_preparation(graph)(image)
    model = cxr_ray.load_model(workspace / "runs/ward7")
    (scores,) = onnxruntime.InferenceSession(graph).run(None, {"pixels": pixels[None]})
    rounding = 1e-5 if Hardware.detect().precision == "float32" else 0.05
    np.testing.assert_allclose(scores, model.predict(image)[list(model.classes)], atol=rounding)
    # The checkout's code would have recorded a commit.
    assert "commit: null" in (workspace / "runs/all/study.yaml").read_text()
