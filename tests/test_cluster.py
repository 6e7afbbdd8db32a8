"""Studies on a head and two worker nodes, with all that can go wrong there."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pyarrow.fs
import pytest
import yaml
from conftest import (
    ROOT,
    command,
    command_line,
    crashing_dicom,
    dicom,
    listed,
    read_rows,
    save_study,
    stamps,
    tiny_study,
    touch,
    write_rows,
)
from servers import RAY, TIMEOUT, RayNodes, S3Server, eventually, family, free_port, kill

import cxr_ray
from cxr_ray import InputError
from cxr_ray.stages.training.worker import latest_checkpoint
from cxr_ray.storage import lock, paths
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.tables import from_parquet
from cxr_ray.study.run_folder import claim_folder

pytestmark = pytest.mark.slow
EPOCHS = 90  # A stopped run goes on for two seconds, and must not finish in that time.
needs_weed = pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS; see .ci/run")
CAN_MOUNT = subprocess.run("unshare --mount true", shell=True, capture_output=True).returncode == 0
needs_mounts = pytest.mark.skipif(not CAN_MOUNT, reason="needs the right to mount")


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not shutil.which("weed"):
        yield {}
        return
    server = S3Server(tmp_path_factory.mktemp("weed"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        uri = "s3://studies?allow_bucket_creation=true"
        pyarrow.fs.FileSystem.from_uri(uri)[0].create_dir("studies")
        yield server.environment
    kill([server.process])


@pytest.fixture(scope="module")
def nodes(s3):
    started = RayNodes()
    try:
        started.add()
        started.add()
        yield started
    finally:
        started.close()


@pytest.fixture(scope="module")
def values(phantoms, tmp_path_factory):
    sections = {
        "train": {"size": 32, "epochs": EPOCHS, "batch_size": 8},
        "select": {"method": "varpedis", "budget": 8, "threshold": 0.5},
        "resources": {"cpus": 1},
    }
    return tiny_study(phantoms / "labels.csv", tmp_path_factory.mktemp("store"), **sections)


@pytest.fixture(scope="module")
def undisturbed(values, tmp_path_factory):
    """On one node, in a private Ray."""
    root = tmp_path_factory.mktemp("undisturbed")
    result = command("run", save_study(root / "study.yaml", values), "--out", root / "out")
    assert result.returncode == 0, result.stderr
    return root / "out"


@pytest.fixture
def start(nodes, values, undisturbed, tmp_path):
    """Starts the study on the cluster, with the store that the undisturbed one filled."""
    started = []

    def start(*settings, out=tmp_path / "out", verb="run"):
        study = save_study(tmp_path / "study.yaml", values)
        options = [word for setting in settings for word in ("--set", setting)]
        line = command_line(verb, study, "--out", out, "--address", nodes.address, *options)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(psutil.Popen(line, env=nodes.environment, **pipes))
        return started[-1]

    yield start
    kill(started)
    nodes.require_rest()


def ended(process, status=0):
    errors = process.communicate(timeout=TIMEOUT)[1]
    assert process.returncode == status and "Traceback" not in errors, errors
    return errors


def reached(process, out, epoch):
    def there():
        assert process.poll() is None, process.stderr.read()
        return any(int(p.stem) >= epoch for p in out.glob(".cxr-ray/checkpoints/*/*.json"))

    eventually(there, every=0.01)


def saved_epochs(out):
    """By their durations: an epoch that was trained again would have taken another time."""
    snapshots = [
        latest_checkpoint(Folder(str(path))) for path in out.glob(".cxr-ray/checkpoints/*")
    ]
    return {round(epoch.seconds, 9) for s in snapshots if s for epoch in s.history}


def final_epochs(out):
    return set(pd.read_csv(out / "history.csv")["seconds"].round(9))


def assert_same(out, undisturbed):
    folder = Folder(str(out))
    for name in ("splits.parquet", "predictions.parquet"):
        expected = pd.read_parquet(undisturbed / name)
        pd.testing.assert_frame_equal(
            from_parquet(folder.read(name)).to_pandas(), expected, check_exact=True
        )
    assert folder.read("metrics.csv") == (undisturbed / "metrics.csv").read_bytes()
    assert not (folder / ".cxr-ray/checkpoints").names()


@needs_weed
def test_a_submitted_job_on_s3_uses_both_workers_and_gives_the_single_node_result(
    nodes, s3, values, undisturbed, phantoms, tmp_path
):
    pyarrow.fs.copy_files(str(phantoms), "s3://studies/ward")
    shipped = yaml.safe_load((ROOT / "jobs/cluster/runtime-env.yaml").read_text())
    del shipped["pip"]  # these nodes have the libraries, and no package index
    source = {"ward": {"kind": "table", "path": "s3://studies/ward/labels.csv"}}
    settings = values | {
        "sources": source,
        "store": "s3://studies/store",
        "task": {},
    }
    options = [w for name, value in settings.items() for w in ("--set", f"{name}={yaml_of(value)}")]
    submit = [RAY, "job", "submit", "--address", f"http://127.0.0.1:{nodes.dashboard}"]
    submit += ["--runtime-env-json", json.dumps(shipped), "--"]
    line = command_line("run", "jobs/varpedis.yaml", "--out", "s3://studies/run", *options)
    job = subprocess.run(
        submit + line, env=nodes.environment, cwd=ROOT, capture_output=True, text=True
    )
    assert job.returncode == 0, job.stdout + job.stderr
    assert (
        "Training 2 runs: done" in job.stdout
        and "\x1b" not in job.stdout.split("Tailing")[1][:2000]
    )
    assert_same("s3://studies/run", undisturbed)

    (cache,) = [name for name in Folder("s3://studies/store").names() if name.startswith("pixels")]
    shards = {n for n in Folder(f"s3://studies/store/{cache}").names() if n.endswith(".bin")}
    for home in nodes.workers.values():
        assert shards <= {path.name for path in home.glob("cxr-ray/fetched/*")}

    pyarrow.fs.copy_files("s3://studies/run", str(tmp_path))
    assert yaml.safe_load((tmp_path / "study.yaml").read_text())["provenance"]["commit"] is None
    files = [p for root in (tmp_path, nodes.root) for p in root.rglob("*") if p.is_file()]
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert s3[name] not in job.stdout
        assert not [path for path in files if s3[name].encode() in path.read_bytes()]

    again = cxr_ray.run("s3://studies/run/study.yaml", "s3://studies/run", quiet=True)
    assert str(again.folder) == "s3://studies/run" and len(again.metrics)
    assert not cxr_ray.compare([undisturbed, again.folder], quiet=True)["difference"].any()
    remote, local = (
        cxr_ray.load_model(run).predict(f"{root}/images").drop(columns="path")
        for run, root in ((again.folder, "s3://studies/ward"), (undisturbed, phantoms))
    )
    pd.testing.assert_frame_equal(remote, local)


def yaml_of(value):
    return value if isinstance(value, str) else json.dumps(value)


@needs_weed
def test_on_s3_one_command_holds_a_folder_and_a_killed_ones_lease_runs_out(s3, monkeypatch):
    held = "s3://studies/held"
    with claim_folder(held), pytest.raises(InputError, match="in use"), claim_folder(held):
        pass
    leases = Folder("s3://studies/held/.cxr-ray/leases")
    leases.write("killed", b"")
    monkeypatch.setattr(lock, "LEASE_SECONDS", 3)
    with claim_folder("s3://studies/held"):
        assert len(leases.names()) == 1 and "killed" not in leases.names()
    assert not leases.names()


@needs_weed
def test_a_node_fetches_a_shard_once(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache, fetched, mapped = ArrayCache(Folder("s3://studies/cache")), [], Folder.read_buffer
    for name in "ab":
        cache.put({name: np.full(9, ord(name))})
    monkeypatch.setattr(
        Folder, "read_buffer", lambda f, n: fetched.append(f.path_of(n)) or mapped(f, n)
    )
    with ThreadPoolExecutor(4) as pool:
        firsts = pool.map(lambda _: cache.get(["a", "b"])[:1][0, 0], range(8))
        assert set(firsts) == {ord("a")}
    assert sum(paths.is_remote(path) and path.endswith(".bin") for path in fetched) == 1


@needs_weed
def test_published_layouts_are_listed_from_s3_as_from_a_disk(s3, tmp_path):
    header = "Image Index,Finding Labels,Patient ID\n"
    touch(
        tmp_path,
        "nih/Data_Entry_2017.csv",
        content=f"{header}a.png,Mass,1\nb.png,No Finding,2\nc.png,Mass,3".encode(),
    )
    touch(tmp_path, "nih/images_1/images/a.jpg", "nih/images_2/b.png", "nih/.hidden/b.png")
    for n in range(120):  # over the number of folders that are listed one by one
        film = dicom(np.eye(4, dtype="u1"), PatientID=f"P{n}")
        touch(tmp_path, f"dicom/{'Mass' if n % 2 else 'normal'}/{n} é+/film", content=film)
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        Folder("s3://studies/layouts").write(str(path.relative_to(tmp_path)), path.read_bytes())
    for kind in ("nih", "dicom"):
        remote, local = (
            listed(kind, f"{root}/{kind}").images.drop(columns=["path", "location"])
            for root in ("s3://studies/layouts", tmp_path)
        )
        pd.testing.assert_frame_equal(remote, local)
    with pytest.raises(InputError, match="s3://studies/absent does not exist"):
        listed("nih", "s3://studies/absent")


def test_two_workers_share_each_run_and_survive_the_loss_of_one(start, nodes, tmp_path):
    out = tmp_path / "out"
    process = start("resources.workers=2", "split.kind=all", "audit.enabled=false")
    reached(process, out, 3)
    members = nodes.busy("RayTrainWorker")
    assert len({member.ppid() for member in members}) == 2
    kept = saved_epochs(out)
    kill(members[:1])
    ended(process)
    history = pd.read_csv(out / "history.csv")
    assert len(history) == EPOCHS and kept <= final_epochs(out)
    assert history["train_loss"].iloc[-1] < history["train_loss"].iloc[0]
    assert cxr_ray.load_model(out).classes


def test_killed_workers_and_a_lost_node_change_nothing(start, nodes, undisturbed, tmp_path):
    out, store = tmp_path / "out", tmp_path / "store"
    process = start(f"store={store}")
    eventually(lambda: stamps(store, "thumbnails-*/*.json"), every=0.01)
    kill(eventually(lambda: nodes.busy("_run_both_steps")))
    stored = stamps(store, "*.bin")
    reached(process, out, 3)
    kill(nodes.busy("ImplicitFunc"))
    kept = saved_epochs(out)
    reached(process, out, 12)
    nodes.remove(list(nodes.workers)[-1])
    try:
        ended(process)
    finally:
        nodes.add()
    assert_same(out, undisturbed)
    assert kept <= final_epochs(out) and stored.items() <= stamps(store, "*.bin").items()


def test_predict_survives_a_killed_worker(nodes, undisturbed, phantoms, tmp_path):
    line = command_line("predict", undisturbed, phantoms, "--out", tmp_path / "found.csv")
    process = psutil.Popen(
        [*line, "--address", nodes.address],
        env=nodes.environment,
        stderr=subprocess.PIPE,
        text=True,
    )
    kill(eventually(lambda: nodes.busy("_run_both_steps"), seconds=60))
    ended(process)
    model = cxr_ray.load_model(undisturbed)
    found, expected = pd.read_csv(tmp_path / "found.csv"), model.predict(phantoms)
    np.testing.assert_allclose(*(t[list(model.classes)] for t in (found, expected)), atol=1e-2)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_driver_goes_on_even_from_damaged_files(
    start, nodes, values, undisturbed, tmp_path, stop
):
    out, store = tmp_path / "out", shutil.copytree(values["store"], tmp_path / "store")
    process = start(f"store={store}")
    eventually(lambda: (out / "study.yaml").exists())
    assert "in use by another" in ended(start(f"store={store}"), status=2)
    reached(process, out, 5)
    process.send_signal(stop)
    ended(process, status=130 if stop == signal.SIGINT else -stop)
    nodes.require_rest()
    assert not (out / "metrics.csv").exists()

    folder = max(out.glob(".cxr-ray/checkpoints/*"), key=lambda path: sorted(os.listdir(path)))
    assert len(list(folder.glob("*.safetensors"))) <= 3
    before = saved_epochs(out)
    newest = max(folder.glob("*.safetensors"))
    data = newest.read_bytes()
    newest.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    os.truncate(next(store.glob("pixels-*/*.bin")), 1000)
    kept = saved_epochs(out)
    assert len(before - kept) <= 1 and len(kept) >= 3
    ended(start(f"store={store}"))
    assert kept <= final_epochs(out)
    assert_same(out, undisturbed)


@needs_mounts
def test_a_full_disk_is_named_and_loses_nothing(start, nodes, undisturbed, tmp_path):
    disk, out = tmp_path / "disk", tmp_path / "disk/out"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk], check=True)
    try:
        process = start(out=out)
        reached(process, out, 4)
        with pytest.raises(OSError, match="No space"), open(disk / "filler", "wb", 0) as filler:
            while True:
                filler.write(bytes(4096))
        errors = ended(process, status=1)
        assert "No space left on device" in errors and str(out) in errors
        kept = saved_epochs(out)
        assert len(kept) >= 4
        (disk / "filler").unlink()
        ended(start(out=out))
        assert kept <= final_epochs(out)
        assert_same(out, undisturbed)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_file_that_crashes_the_decoder_is_left_out(start, phantoms, undisturbed, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "bad.dcm").write_bytes(crashing_dicom())
    rows = read_rows(data / "labels.csv")
    write_rows(data / "labels.csv", [*rows, rows[0] | {"path": "bad.dcm"}])
    ended(start(f"sources.ward.path={data}/labels.csv", verb="prepare"))
    images = pd.read_parquet(tmp_path / "out/images.parquet").set_index("image_id")
    assert dict(images["excluded"].dropna()) == {
        "ward/bad.dcm": "unreadable: the file crashes the decoder"
    }
    found = cxr_ray.load_model(undisturbed).predict([data / "bad.dcm", data / rows[0]["path"]])
    assert list(found["error"].fillna("")) == ["the file crashes the decoder", ""]


@needs_mounts
def test_a_path_that_a_node_cannot_see_is_reported_before_any_work(
    start, nodes, phantoms, tmp_path
):
    hidden = shutil.copytree(phantoms, tmp_path / "hidden")
    nodes.add(hidden=hidden)
    try:
        attempts = {
            "sources.ward.path": start(f"sources.ward.path={hidden}/labels.csv"),
            "store": start(f"store={hidden}/store", out=tmp_path / "second"),
            "--out": start(out=hidden / "out"),
        }
        for name, process in attempts.items():
            errors = ended(process, status=2)
            assert errors.startswith(f"Error: {name}: {hidden}") and "cannot be seen" in errors
    finally:
        nodes.remove(list(nodes.workers)[-1])


def test_a_request_that_cannot_be_met_fails_and_a_wait_is_bounded(start, nodes, tmp_path):
    for number, (setting, named) in enumerate(
        [("gpus=0.5", "1 CPU and 0.5 GPU"), ("cpus=2", "2 CPUs"), ("workers=4", "4 workers")]
    ):
        errors = ended(start(f"resources.{setting}", out=tmp_path / str(number)), status=2)
        assert f"cannot give {named}" in errors and "have 1 CPUs and 0 GPUs" in errors

    hold = "import ray, time; ray.init(); group = ray.util.placement_group([{'CPU': 1}] * 2); "
    hold += "print(group.wait(99), flush=True); time.sleep(999)"
    environment = nodes.environment | {"RAY_ADDRESS": nodes.address}
    holder = psutil.Popen([sys.executable, "-c", hold], env=environment, stdout=subprocess.PIPE)
    try:
        assert holder.stdout.readline() == b"True\n"
        errors = ended(start("resources.wait_minutes=0.3"), status=1)
    finally:
        kill([holder])
    assert "Waiting for 1 CPU" in errors and "no room for 1 CPU in 0.3 minutes" in errors


def test_an_autoscaler_grows_from_no_workers_and_refuses_what_no_type_can_give(
    values, undisturbed, tmp_path
):
    port = free_port()
    head_id = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
    node_type = {"node_config": {}, "min_workers": 0}
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "idle_timeout_minutes": 5,
        "upscaling_speed": 9,
        **dict.fromkeys(("cluster_synced_files", "initialization_commands", "setup_commands"), ()),
        **dict.fromkeys(("head_setup_commands", "worker_setup_commands"), ()),
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": head_id,
            "gcs_address": f"127.0.0.1:{port}",
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node_type | {"resources": {"CPU": 0}, "max_workers": 0},
            "small": node_type
            | {"resources": {"CPU": 1, "object_store_memory": 2 * 10**8}, "max_workers": 2},
        },
    }
    nodes = RayNodes(
        f"--autoscaling-config={save_study(tmp_path / 'cluster.yaml', config)}",
        "--include-dashboard=false",
        port=port,
        RAY_FAKE_CLUSTER="1",
        RAY_enable_autoscaler_v2="1",
        AUTOSCALER_UPDATE_INTERVAL_S="1",
        RAY_CLOUD_INSTANCE_ID=head_id,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=head_id,
        RAY_NODE_TYPE_NAME="ray.head.default",
    )
    arguments = ("run", save_study(tmp_path / "study.yaml", values), "--address", nodes.address)
    options = {"env": nodes.environment, "timeout": TIMEOUT}
    try:
        refused = command(
            *arguments, "--out", tmp_path / "no", "--set", "resources.gpus=1", **options
        )
        assert refused.returncode == 2 and "autoscaler can add none" in refused.stderr
        result = command(*arguments, "--out", tmp_path / "out", **options)
        assert result.returncode == 0, result.stderr
        assert sum(process.name() == "raylet" for process in family(nodes.head)) == 3
    finally:
        nodes.close()
    assert_same(tmp_path / "out", undisturbed)
