"""`cxr-ray serve` under 8 clients, beside batch `predict` and a plain endpoint, and in a long run.

    python -m benchmarks.speed.serving MODEL DATA/nih-originals [--requests 10000]

MODEL is a run folder with one model at 224 pixels. The clients share the server's cores.
The long run mixes good and broken uploads, and checks each answer against `predict`'s.
"""

import argparse
import http.client
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

import cxr_ray
from benchmarks.speed.against_baselines import command
from benchmarks.speed.inference import FILES, copies

CLIENTS = 8
TIMED_REQUESTS = 800
PARTS_OF_THE_LONG_RUN = 5


def post(port: int, body: bytes) -> tuple[int, dict]:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/predict", body)
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def post_all(port: int, bodies: Sequence[bytes]) -> list[tuple[int, dict]]:
    with ThreadPoolExecutor(CLIENTS) as clients:
        return list(clients.map(lambda body: post(port, body), bodies))


@contextmanager
def server(*words: object) -> Iterator[tuple[int, psutil.Popen]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = [sys.executable, "-m", *map(str, words), "--port", str(port)]
    started = time.perf_counter()
    process = psutil.Popen(line, stdout=subprocess.DEVNULL)
    try:
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        print(f"{words[0]} started in {time.perf_counter() - started:.1f} s")
        yield port, process
    finally:
        process.terminate()
        process.wait()


def rate(port: int, films: list[bytes], count: int) -> float:
    post_all(port, films * 2)
    started = time.perf_counter()
    answers = post_all(port, random.Random(0).choices(films, k=count))
    assert {status for status, _ in answers} == {200}
    return count / (time.perf_counter() - started)


def long_run(port: int, process: psutil.Popen, model: Path, films: list[bytes], count: int) -> None:
    loaded = cxr_ray.load_model(model)
    wanted_NC = loaded.predict(films)[list(loaded.classes)].to_numpy()
    uploads = [*films, *(film[: 5000 + n] for n, film in enumerate(films[::2])), b"", b"<html>"]
    rng = random.Random(0)
    for part in range(1, PARTS_OF_THE_LONG_RUN + 1):
        numbers = rng.choices(range(len(uploads)), k=count // PARTS_OF_THE_LONG_RUN)
        wrong = 0
        for number, (status, answer) in zip(
            numbers, post_all(port, [uploads[n] for n in numbers]), strict=True
        ):
            if number >= len(films):
                wrong += status != 422
            else:
                wrong += (
                    np.abs(wanted_NC - list(answer["scores"].values())).sum(axis=1).argmin()
                    != number
                )
        memory = sum(x.memory_full_info().pss for x in [process, *process.children(recursive=True)])
        print(
            f"{part * len(numbers):,} requests: {memory / 1e6:,.0f} MB, {wrong} wrong answers",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("originals", type=Path)
    parser.add_argument("--requests", type=int, default=10_000)
    given = parser.parse_args()
    films = [path.read_bytes() for path in sorted(given.originals.glob("*.png"))]
    with tempfile.TemporaryDirectory() as scratch:
        copies(given.originals, folder := Path(scratch, "files"))
        batch = FILES / command("predict", given.model, folder, "--out", Path(scratch, "p.csv"))
    with server("uvicorn", "benchmarks.speed.plain_endpoint:app", "--log-level", "error") as (
        port,
        _,
    ):
        plain = rate(port, films, TIMED_REQUESTS // 4)
    with server("cxr_ray", "serve", given.model) as (port, process):
        ours = rate(port, films, TIMED_REQUESTS)
        print(f"images/s: predict {batch:.1f}, plain endpoint {plain:.1f}, serve {ours:.1f}")
        print(
            f"serve has {ours / batch:.0%} of predict's rate, and {ours / plain:.2f} × plain's",
            flush=True,
        )
        if given.requests:
            long_run(port, process, given.model, films, given.requests)


if __name__ == "__main__":
    main()
