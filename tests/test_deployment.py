"""The files that start clusters, against their published schemas."""

import json
import subprocess
import threading
import tomllib
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import resources

import jsonschema
import kubernetes_validate
import pytest
import ray
import yaml
from conftest import ROOT, touch
from packaging.requirements import Requirement
from ray._private.runtime_env import packaging
from ray.runtime_env import RuntimeEnv

from cxr_ray import InputError
from cxr_ray.cluster.connection import _require_head_port
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.tables import require_replaceable_csv
from cxr_ray.study.run_folder import claim_folder
from cxr_ray.study.study_file import load_study

CLUSTER, JOB, ENVIRONMENT = (
    yaml.safe_load((ROOT / name).read_text())
    for name in ("cluster.yaml", "jobs/cluster/rayjob.yaml", "jobs/cluster/runtime-env.yaml")
)
RAY_CLUSTER = JOB["spec"]["rayClusterSpec"]
PODS = [g["template"] for g in (RAY_CLUSTER["headGroupSpec"], *RAY_CLUSTER["workerGroupSpecs"])]


def test_cluster_yaml_fits_rays_schema_and_is_closed_and_pinned():
    schema = json.loads((resources.files("ray.autoscaler") / "ray-schema.json").read_text())
    jsonschema.validate(CLUSTER, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(CLUSTER | {"max_worker": 1}, schema)
    assert "--dashboard-host=127.0.0.1" in CLUSTER["head_start_ray_commands"][-1]
    assert "--env RAY_AUTH_MODE=token" in CLUSTER["docker"]["run_options"]
    images = [CLUSTER["docker"]["image"], *(pod["spec"]["containers"][0]["image"] for pod in PODS)]
    assert {image.split(":")[1].split("-")[0] for image in images} == {RAY_CLUSTER["rayVersion"]}
    assert RAY_CLUSTER["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]


@pytest.mark.parametrize("pod", PODS)
def test_the_rayjobs_pods_fit_the_schema_of_kubernetes(pod):
    whole = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}}
    kubernetes_validate.validate(whole | pod, "1.33", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(whole | {"spec": pod["spec"] | {"image": ""}}, "1.33", True)


def fields(*required, **types):
    return {"properties": types, "required": list(required), "additionalProperties": False}


TEXT, NUMBER, FLAG = ({"type": name} for name in ("string", "integer", "boolean"))
GROUP = {"template": {}, "rayStartParams": {"additionalProperties": TEXT}}
REPLICAS = dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), NUMBER)
# KubeRay's schema is in no package. These are the fields that we use, with the types that they have
# in its ray-operator/apis/ray/v1. Look a field up there before you add it.
RAYJOB_SPEC = fields(
    entrypoint=TEXT,
    runtimeEnvYAML=TEXT,
    backoffLimit=NUMBER,
    shutdownAfterJobFinishes=FLAG,
    rayClusterSpec=fields(
        "headGroupSpec",
        rayVersion=TEXT,
        authOptions=fields(mode={"enum": ["disabled", "token"]}),
        enableInTreeAutoscaling=FLAG,
        autoscalerOptions=fields(version={"enum": ["v1", "v2"]}, idleTimeoutSeconds=NUMBER),
        headGroupSpec=fields("template", serviceType=TEXT, **GROUP),
        workerGroupSpecs={
            "items": fields("groupName", "template", groupName=TEXT, **REPLICAS, **GROUP)
        },
    ),
)


def test_the_rayjob_has_only_kuberays_fields_with_their_types():
    assert (JOB["apiVersion"], JOB["kind"]) == ("ray.io/v1", "RayJob")
    jsonschema.validate(JOB["spec"], RAYJOB_SPEC)
    for mistake in ({"runtimeEnv": "pip: []"}, {"backoffLimit": "3"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(JOB["spec"] | mistake, RAYJOB_SPEC)


def test_both_runtime_environments_are_valid_and_alike():
    of_job = yaml.safe_load(JOB["spec"]["runtimeEnvYAML"])
    for values in (ENVIRONMENT, of_job):
        assert values.keys() <= RuntimeEnv.known_fields and RuntimeEnv(**values).has_pip()
    assert all(of_job[name] == ENVIRONMENT[name] for name in ("pip", "config", "env_vars"))


def test_the_runtime_environment_names_the_libraries_of_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    server = {"sys_platform": "linux", "platform_machine": "x86_64"}
    expected = [
        text.partition(";")[0]
        for text in project["dependencies"]
        if not Requirement(text).marker or Requirement(text).marker.evaluate(server)
    ]
    assert ENVIRONMENT["pip"] == expected


def through_kuberays_shell(environment):
    """KubeRay's submitter quotes the JSON as a Go string, and hands the whole line to bash."""
    quoted = json.dumps(json.dumps(environment))
    return json.loads(subprocess.check_output(["bash", "-c", f"printf %s {quoted}"]))


def test_the_rayjobs_runtime_environment_survives_kuberays_shell():
    of_job = yaml.safe_load(JOB["spec"]["runtimeEnvYAML"])
    assert through_kuberays_shell(of_job) == of_job
    with_variable = {"pip": ["${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"]}
    assert through_kuberays_shell(with_variable) == {"pip": [""]}


def test_the_slurm_script_parses():
    assert subprocess.run(["bash", "-n", ROOT / "jobs/cluster/slurm.sh"]).returncode == 0


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:SECRET@bucket/x",
        "s3://key:a/SECRET@bucket",
        "s3://bucket/x?key=SECRET",
        "s3a://key:SECRET@b",
    ],
)
def test_credentials_in_a_path_are_refused_and_never_repeated(url):
    source = {"sources": {"nih": {"path": "nih"}}}
    for attempt in (
        lambda: load_study(source | {"store": url}),
        lambda: load_study(source | {"stor": url}),
        lambda: load_study(source, [f"sources.nih.pth={url}"]),
        lambda: claim_folder(url).__enter__(),
    ):
        with pytest.raises(InputError, match="AWS_ACCESS_KEY_ID") as refusal:
            attempt()
        assert "SECRET@" not in str(refusal.value) and "=SECRET" not in str(refusal.value)


def test_any_output_that_ray_would_delete_with_the_job_is_refused(tmp_path):
    out = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/runs/first"
    with pytest.raises(InputError, match="deletes"), claim_folder(out):
        pass
    with pytest.raises(InputError, match="deletes"):
        require_replaceable_csv(str(out / "predictions.csv"), ["error"])
    with pytest.raises(InputError, match="deletes"):
        Folder(str(out / "store")).create_private()


def test_a_job_uploads_code_and_studies_but_no_patients_file(tmp_path):
    code = ["cxr_ray/cli.py", "cxr_ray/imaging/locator.onnx", "jobs/a.yaml", "ward.yaml", "own.py"]
    touch(tmp_path / "checkout", *code, "ward.csv", "images/1.dcm", "wheels/a.whl", ".git/HEAD")
    package = tmp_path / "package.zip"
    packaging.create_package(
        str(tmp_path / "checkout"),
        package,
        include_gitignore=True,
        excludes=ENVIRONMENT["excludes"],
    )
    files = [name for name in zipfile.ZipFile(package).namelist() if not name.endswith("/")]
    assert sorted(files) == sorted(code)


def test_the_port_for_jobs_is_refused_as_a_clusters_address():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(ValueError, match="usually 6379"):
            _require_head_port("127.0.0.1", server.server_port)
