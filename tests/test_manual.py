"""The manual against the product. `make test-manual` also runs it, from a wheel."""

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
from conftest import ROOT, dicom, save_study

import cxr_ray
from cxr_ray.catalog.readers import READERS, Reader
from cxr_ray.cli import app
from cxr_ray.demo.study import write_phantoms
from cxr_ray.learning.hardware import Hardware
from cxr_ray.stages.survey import survey
from cxr_ray.study.file import load_study
from cxr_ray.study.ready import OWN, ready_jobs
from cxr_ray.study.storage import Folder
from scripts.reference import reference

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "results/README.md"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
COMMANDS = typer.main.get_command(app).commands


def blocks(page):
    """Language, file name or '', and text."""
    return re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', page.read_text(), re.M | re.S)


def test_the_reference_is_that_of_todays_settings():
    assert (ROOT / "docs/settings.md").read_text() == reference()


def test_every_command_reader_job_page_and_version_is_named():
    def text(name):
        return (ROOT / name).read_text()

    assert all(f"`cxr-ray {name} " in text("docs/study.md") for name in COMMANDS)
    assert all(f"`{kind}`" in text("docs/sources.md") for kind in READERS)
    for job in ready_jobs().keys() - {OWN}:
        assert re.search(rf"`{job.removeprefix('covscreen-')}`|/{job}\.", text("docs/papers.md"))
    assert all(f"({page.relative_to(ROOT)})" in text("README.md") for page in PAGES[1:])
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
    named = re.findall(r"`([a-z_/]+\.py)`|\b((?:jobs|benchmarks|results)/[a-z/-]+\.yaml)", text)
    modules = re.findall(r"python -m ((?:benchmarks|scripts)\.\w+)", text)
    for name in [*map("".join, named), *(f"{name.replace('.', '/')}.py" for name in modules)]:
        assert (ROOT / name).exists() or (ROOT / "cxr_ray" / name).exists(), name


@each_page
def test_its_commands_and_study_files_are_understood(page):
    text = page.read_text().replace("\\\n", " ")
    pattern = r"^(?:    )?cxr-ray ([a-z]+ .*--.*)|`cxr-ray ([^`]+--out [^`\]]+)`"
    for line in re.findall(pattern, text, re.M):
        name, *words = shlex.split("".join(line), comments=True)
        given = COMMANDS[name].make_context(name, words).params
        if given.get("study") and (ROOT / given["study"]).exists():
            load_study(ROOT / given["study"], given["overrides"] or ())
    for language, _, study in blocks(page):
        # A block may show several ways to write one section.
        for part in study.splitlines() if study.startswith("resources") else [study]:
            if language == "yaml":
                load_study({"sources": {"nih": {"path": "nih"}}} | yaml.safe_load(part))


def test_the_reader_in_the_manual_reads(tmp_path, monkeypatch):
    (code,) = [b[2] for b in blocks(ROOT / "docs/add-a-source.md") if b[0] == "python"]
    exec(code, names := {})
    monkeypatch.setitem(READERS, "new", Reader(names["read"]))
    (tmp_path / "metadata.csv").write_text("file,diagnosis,subject\na.png,Mass,1\nb.png,normal,2\n")
    for name in "ab":
        (tmp_path / f"{name}.png").touch()
    assert survey(load_study({"sources": {"new": {"path": tmp_path}}})).study.classes == ("Mass",)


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


def test_the_wheel_has_every_file_and_job(installed):
    wanted, found = (
        {path.relative_to(root) for path in (root / "cxr_ray").rglob("*.*")} for root in installed
    )
    jobs = {Path(f"cxr_ray/jobs/{job.name}") for job in ROOT.glob("jobs/*.yaml")}
    assert wanted | jobs == found


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The files that the manual takes a reader to have."""
    desk = tmp_path_factory.mktemp("desk")
    write_phantoms(Folder(str(desk)), patients=20)
    (desk / "labels.csv").rename(desk / "ward7.csv")
    write_phantoms(Folder(str(desk / "other")), patients=8, seed=1)
    other = {"sources": {"other": {"kind": "table", "path": "other/labels.csv"}}}
    save_study(desk / "other-hospital.yaml", other)
    for name in ("new-films", "more-films"):
        shutil.copytree(desk / "other/images", desk / name)
    (desk / "film.dcm").write_bytes(dicom(cxr_ray.read_image(desk / "new-films/0000_0.png")))
    return desk


@pytest.mark.manual
def test_the_manual_runs_from_a_wheel_outside_the_checkout(installed, desk):
    target = installed[1]
    environment = os.environ | {
        "PATH": f"{target}/bin{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(target),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "XDG_CACHE_HOME": str(desk / "cache"),
    }
    shells = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}
    for page in PAGES:
        for language, name, text in blocks(page):
            if name:
                (desk / name).write_text(text)
            elif language in shells:
                subprocess.run([*shells[language], text], cwd=desk, env=environment, check=True)
    for run, least in (("demo", 0.9), ("all", 0.8)):
        metrics = pd.read_csv(desk / f"runs/{run}/metrics.csv").set_index(["class", "metric"])
        assert metrics["mean"]["mean", "auroc"] > least
    film, graph = desk / "film.dcm", desk / "exported-ward7/model.onnx"
    pixels, model = cxr_ray.load_preparation(graph)(film), cxr_ray.load_model(desk / "runs/ward7")
    (scores,) = onnxruntime.InferenceSession(graph).run(None, {"pixels": pixels[None]})
    rounding = 1e-5 if Hardware.detect().precision == "float32" else 0.05
    np.testing.assert_allclose(scores, model.predict(film)[list(model.classes)], atol=rounding)
    assert "commit: null" in (desk / "runs/all/study.yaml").read_text()  # not the checkout's code
