"""Starting the server: its socket, its replicas on Ray Serve, and the web application."""

import importlib.util
import ipaddress
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from cxr_ray.cluster.cluster import Cluster
from cxr_ray.cluster.path_check import SharedPaths
from cxr_ray.cluster.placement import Placement
from cxr_ray.errors import InputError, os_error_text
from cxr_ray.finished.models import TrainedModels, find_models
from cxr_ray.prediction.model import Answer, Model
from cxr_ray.report.terminal import Terminal
from cxr_ray.study.settings import ResourceSettings

TOKEN_VARIABLE = "CXR_RAY_TOKEN"
MIN_TOKEN_LENGTH = 16
MAX_CONNECTIONS = 256


def serve(run: str, host: str, port: int, address: str | None, trust_code: bool) -> None:
    """Serve a model over HTTP until Ctrl-C or SIGTERM."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise InputError("serving needs more libraries: pip install 'cxr-ray[serve]'")
    import uvicorn

    from cxr_ray.cluster.replicas import start_replicas
    from cxr_ray.serving.app import make_app

    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    models = find_models(run).require_trust(trust_code)
    model = Model(models)
    terminal = Terminal()
    paths = SharedPaths({"the model": models.paths[0]})
    with (
        suppress(KeyboardInterrupt),
        _bind(host, port, token) as listener,
        Cluster(address, ResourceSettings(), terminal, paths) as cluster,
        start_replicas(cluster, partial(_load_on_replica, models)) as ask,
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM then acts as Ctrl-C.
        config = uvicorn.Config(
            make_app(model, ask, token),
            access_log=False,  # A client may have put a patient's name into the URL.
            log_level="error",
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=10,
        )
        listener.listen()
        name = f"[{host}]" if ":" in host else host
        url = f"http://{name}:{listener.getsockname()[1]}"
        terminal.print(*model.cautions)
        terminal.print(f"Serving, for research and not for diagnosis, at {url}")
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int, token: str) -> socket.socket:
    """The port is taken first, so that a wrong one is reported before the models are loaded."""
    try:
        family, kind, protocol, _, socket_address = socket.getaddrinfo(
            host or "0.0.0.0", port, type=socket.SOCK_STREAM
        )[0]
        is_loopback = ipaddress.ip_address(socket_address[0]).is_loopback
        if (token or not is_loopback) and len(token) < MIN_TOKEN_LENGTH:
            raise InputError(
                f"to listen on {host}, put a secret of at least {MIN_TOKEN_LENGTH} characters into "
                f"the environment variable {TOKEN_VARIABLE}. Clients must then send it."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(socket_address)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {os_error_text(error)}") from None
    return listener


def _load_on_replica(
    models: TrainedModels, placement: Placement
) -> Callable[[list[bytes]], list[Answer]]:
    import cv2
    import torch

    torch.set_num_threads(placement.threads)
    cv2.setNumThreads(placement.threads)
    model = Model(models, placement.device)
    model.answer(np.eye(64))  # This loads the weights, so that the first client need not wait.
    return partial(_answer_each, model)


def _answer_each(model: Model, uploads: list[bytes]) -> list[Answer]:
    """If one upload makes a batch fail, the others in it still get their answers."""
    try:
        return model.answer(uploads)
    except Exception as error:  # Its message could quote the file, so only its type is passed on.
        if len(uploads) == 1:
            return [Answer(error=f"it cannot be processed ({type(error).__name__})")]
        return [answer for upload in uploads for answer in _answer_each(model, [upload])]
