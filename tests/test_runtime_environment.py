"""The shipped runtime environment on nodes that lack cxr-ray, with its `pip` step."""

import json
import subprocess
import sys
import sysconfig
import venv
import zipfile

import psutil
import pytest
import yaml
from conftest import ROOT, save_study, tiny_study
from servers import RAY, TIMEOUT, RayNodes, eventually, family, title

pytestmark = pytest.mark.slow
NODE_STATES = """
import ray
from cxr_ray.cluster.ray_internals import cluster_status
ray.init()
states = cluster_status().cluster_resource_state.node_states
print(max(node.idle_duration_ms for node in states if node.total_resources.get("CPU")))
"""


def write_wheel(folder, version):
    info = f"newer_library-{version}.dist-info"
    with zipfile.ZipFile(folder / f"newer_library-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("newer_library.py", f"VERSION = {version}")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: newer-library\nVersion: {version}\n"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """Ray copies the nodes' environment to install into it, so theirs only points to ours."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    (site,) = home.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    started = RayNodes(python=str(home / "bin/python"))
    try:
        started.add()
        yield started
    finally:
        started.close()


def submit(nodes, wheels, requirement, *words):
    shipped = yaml.safe_load((ROOT / "jobs/cluster/runtime-env.yaml").read_text())
    shipped["pip"].append(requirement)
    shipped["env_vars"] |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    line = [RAY, "job", "submit", "--address", f"http://127.0.0.1:{nodes.dashboard}"]
    line += ["--runtime-env-json", json.dumps(shipped), "--", "python", *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return psutil.Popen(line, env=nodes.environment, cwd=ROOT, **pipes)


def output_of(job):
    output = job.communicate(timeout=TIMEOUT)[0]
    assert job.returncode == 0, output
    return output


def test_a_study_runs_after_the_install_and_an_installing_node_is_not_idle(
    nodes, phantoms, tmp_path
):
    assert subprocess.run([nodes.python, "-c", "import cxr_ray"], cwd=tmp_path).returncode == 1
    write_wheel(tmp_path, 1)
    study = save_study(tmp_path / "study.yaml", tiny_study(phantoms / "labels.csv", tmp_path / "s"))
    words = ["-m", "cxr_ray", "prepare", study, "--out", tmp_path / "out"]
    job = submit(nodes, tmp_path, "newer-library>=1", *words)

    def installers():
        assert job.poll() is None, job.stdout.read()
        (worker,) = nodes.workers
        return [process for process in family(worker) if "pip install" in title(process)]

    installer = eventually(installers, every=0.01)[0]
    installer.suspend()
    try:
        environment = nodes.environment | {"RAY_ADDRESS": nodes.address}
        idle_ms = subprocess.check_output([sys.executable, "-c", NODE_STATES], env=environment)
    finally:
        installer.resume()
    assert int(idle_ms) == 0
    assert "Preparing images: done" in output_of(job)


def test_an_upgrade_that_needs_a_newer_library_gets_it(nodes, tmp_path):
    for version in (1, 2):
        write_wheel(tmp_path, version)
        code = "import newer_library; print('It has version', newer_library.VERSION)"
        job = submit(nodes, tmp_path, f"newer-library>={version}", "-c", code)
        assert f"It has version {version}" in output_of(job)
