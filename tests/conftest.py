import csv
import io
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
import yaml
from hypothesis import settings

import cxr_ray
from cxr_ray.catalog.task import label_matrix
from cxr_ray.cluster.cluster import Cluster
from cxr_ray.cluster.path_check import SharedPaths
from cxr_ray.demo.study import phantom_files
from cxr_ray.report.terminal import Terminal
from cxr_ray.stages.catalog import catalog_study, require_trainable
from cxr_ray.study.settings import ResourceSettings
from cxr_ray.study.study_file import load_study

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# In a background job it is ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).parents[1]
REAL_DATA = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="needs ../shared/data")


def pytest_collection_modifyitems(items):
    for item in items:
        if "one_ray" in item.fixturenames:
            item.add_marker(pytest.mark.ray)


def write_phantoms(folder, patients, size=128, seed=0):
    for name, data in phantom_files(patients, size, seed).items():
        touch(folder, name, content=data)


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder, patients=48, size=64)
    return folder


def new_cluster(terminal=None, **resources):
    return Cluster(None, ResourceSettings(**resources), terminal or Terminal(), SharedPaths())


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Tests that do not look into the store share it, so that the phantoms are prepared once."""
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="session")
def plain_study(phantoms, store):
    return tiny_study(phantoms / "labels.csv", store)


def scope_of_ray(fixture_name, config):
    """Some slow tests start a Ray of their own, so among them the shared one ends with its file."""
    return "module" if config.option.markexpr == "slow" else "session"


@pytest.fixture(scope=scope_of_ray)
def plain_run(one_ray, plain_study, tmp_path_factory):
    """A finished study, which no test may change."""
    return cxr_ray.run(plain_study, tmp_path_factory.mktemp("plain")).folder


@pytest.fixture(scope=scope_of_ray)
def one_ray():
    with new_cluster() as cluster:
        cluster.nodes()
        yield


def stamps(folder, pattern="*"):
    files = (p for p in Path(folder).rglob(pattern) if p.is_file() and p.name != "lock")
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in files}


def tiny_study(table, store, **sections):
    return {
        "sources": {"ward": {"kind": "table", "path": str(table)}},
        "network": {"architecture": "tiny", "weights": "random"},
        "split": {"folds": 2},
        "train": {"size": 32, "epochs": 2, "batch_size": 8, "precision": "float32"},
        "prepare": {"precision": "float32", "duplicates": "identical"},
        "report": {"images": False},
        # A worker takes longer to import PyTorch than to train, so one does all the runs.
        "resources": {"cpus": 1, "runs_at_once": 1},
        "store": str(store),
    } | sections


def save_study(path, study):
    path.write_text(yaml.safe_dump(study))
    return path


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def checked(study, *overrides):
    found = catalog_study(load_study(study, overrides))
    require_trainable(found.study, found.images)
    return found


def command_line(*arguments):
    return [sys.executable, "-m", "cxr_ray", *map(str, arguments)]


def command(*arguments, **options):
    return subprocess.run(command_line(*arguments), capture_output=True, text=True, **options)


def dicom(pixels, kind="MONOCHROME2", **tags):
    dataset, data = pydicom.Dataset(), io.BytesIO()
    dataset.SOPClassUID = pydicom.uid.DigitalXRayImageStorageForPresentation
    dataset.set_pixel_data(pixels, kind, 8 * pixels.itemsize)
    dataset.update({"Modality": "DX", **tags})
    dataset.save_as(data, enforce_file_format=True)
    return data.getvalue()


def touch(root, *names, content=b""):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def listed(kind, path, *overrides):
    return catalog_study(load_study({"sources": {"s": {"kind": kind, "path": path}}}, overrides))


def labels(images, *classes):
    return label_matrix(images, classes).tolist()


def crashing_dicom():
    """A lossless JPEG that claims 17 bits and has no tables. GDCM ends the process on it."""
    dataset, data = pydicom.dcmread(io.BytesIO(dicom(np.eye(8, dtype="u1")))), io.BytesIO()
    frame = bytes.fromhex("ffd8 ffc3000b110008000801011100 ffda0008010100010000")
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    dataset.PixelData = pydicom.encaps.encapsulate([frame])
    dataset.save_as(data, enforce_file_format=True)
    return data.getvalue()
