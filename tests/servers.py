"""A real Ray of several nodes, and a real S3 server, all on loopback."""

import json
import os
import secrets
import shutil
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

RAY = str(Path(sys.executable).with_name("ray"))
TIMEOUT = 300
PARTS = ("master", "volume", "filer", "s3")
# `ray start` will not join a node that keeps to loopback, so this starts one as Ray's tests do.
WORKER = """
import os, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
Node(RayParams(gcs_address=sys.argv[1], dashboard_agent_listen_port=int(sys.argv[2]), num_cpus=1,
               object_store_memory=2 * 10**8, min_worker_port=0, max_worker_port=0,
               temp_dir=os.environ["HOME"]))
print("blocking")
signal.pause()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition, seconds=TIMEOUT, every=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up on {condition}"
        time.sleep(every)
    return found


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def family(process):
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline()).strip()
    return ""


class RayNodes:
    """A head without CPUs. Each node has its own home, and so its own cache."""

    def __init__(self, *head_options, port=None, python=sys.executable, **environment):
        self.root = Path(tempfile.mkdtemp(prefix="nodes-"))  # short, for the sockets in it
        port, self.dashboard = port or free_port(), free_port()
        self.address, self.workers, self._all = f"127.0.0.1:{port}", {}, []
        self.python = python
        self.environment = os.environ | environment
        self.environment |= {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_worker_niceness": "0",
            "RAY_health_check_period_ms": "1000",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        options = f"""--head --block --num-cpus=0 --port={port} --dashboard-port={self.dashboard}
            --ray-client-server-port={free_port()} --dashboard-agent-listen-port={free_port()}
            --min-worker-port=0 --max-worker-port=0 --object-store-memory=200000000
            --temp-dir={self.root}/ray"""
        self.head, _ = self._start(
            python, "-m", "ray.scripts.scripts", "start", *options.split(), *head_options
        )

    def add(self, hidden=None):
        """A node with one CPU, to which the folder `hidden` looks empty."""
        mount = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
        line = [self.python, "-c", WORKER, self.address, str(free_port())]
        process, home = self._start(*(mount if hidden else []), *line)
        self.workers[process] = home

    def remove(self, worker):
        kill(family(worker))
        del self.workers[worker]

    def busy(self, *words):
        """The processes of the nodes that are doing some task, or one with these words."""
        titles = {p: title(p) for node in self._all for p in family(node)}
        # With the bookkeepers that Ray Data keeps for the life of a cluster.
        own = "IDLE Dashboard RuntimeEnvAgent _StatsActor _AutoscalingCoordinator ActorLocation"
        at_rest = tuple(f"ray::{name}" for name in own.split())
        return [
            process
            for process, text in titles.items()
            if text.startswith("ray::") and not text.startswith(at_rest)
            if all(word in text for word in words)
        ]

    def require_rest(self):
        psutil.wait_procs(self.busy(), timeout=15)
        assert not self.busy(), list(map(title, self.busy()))

    def close(self):
        kill([member for node in self._all for member in family(node)])
        shutil.rmtree(self.root, ignore_errors=True)

    def _start(self, *line):
        home = self.root / str(len(self._all))
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks for cloud metadata
        own = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "PYTHONUNBUFFERED": "1"}
        with (home / "log").open("w") as log:
            process = psutil.Popen(
                line, env=self.environment | own, cwd=home, stdout=log, stderr=log
            )
        self._all.append(process)
        eventually(lambda: "block" in (home / "log").read_text() or process.poll() is not None)
        assert process.poll() is None, (home / "log").read_text()
        return process, home


class S3Server:
    """SeaweedFS, with one key and the bucket `studies`."""

    def __init__(self, root):
        key, secret, port = secrets.token_hex(10), secrets.token_hex(20), free_port()
        user = {"credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        (root / "s3.json").write_text(json.dumps({"identities": [user | {"name": "test"}]}))
        ports = {f"{part}.port{end}": free_port() for part in PARTS for end in ("", ".grpc")}
        options = ports | {"s3.port": port, "s3.port.iceberg": 0, "s3.config": root / "s3.json"}
        options |= {"dir": root, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3": "true"}
        options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 64, "volume.max": 32}
        with (root / "log").open("w") as log:
            arguments = (f"-{name}={value}" for name, value in options.items())
            self.process = psutil.Popen(["weed", "server", *arguments], cwd=root, stderr=log)
        eventually(lambda: listens(port) or self.process.poll() is not None)
        assert self.process.poll() is None, (root / "log").read_text()
        self.environment = {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
