"""`cxr-ray serve`, as a real server on loopback, and its page in a real browser."""

import http.client
import json
import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from conftest import ROOT, command, command_line, crashing_dicom, dicom
from playwright.sync_api import expect, sync_playwright

import cxr_ray

pytestmark = pytest.mark.slow
RUN = ROOT / "tests/stored/format4/run"
TOKEN = "a-secret-of-20-chars"
SECRET = "Mrs^Secret"
DRAGGED_FILE = """bytes => {
    const dragged = new DataTransfer();
    dragged.items.add(new File([new Uint8Array(bytes)], "<b>x.dcm"));
    return dragged;
}"""


class Server:
    def __init__(self, **environment):
        folder = Path(tempfile.mkdtemp(prefix="serve-"))  # short, for Ray's sockets in it
        self.log = folder / "printed.txt"
        environment = os.environ | {"RAY_TMPDIR": str(folder)} | environment
        with self.log.open("w") as log:
            line = command_line("serve", RUN, "--port", 0)
            self.process = psutil.Popen(
                line, stdout=subprocess.PIPE, stderr=log, env=environment, text=True
            )
        ready = next((line for line in self.process.stdout if line.startswith("Serving")), None)
        assert ready, self.log.read_text()
        self.port = int(re.search(r":(\d+)$", ready)[1])

    def ask(self, body=None, path="/predict", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())

    def stop(self):
        family = self.process.children(recursive=True)
        self.process.terminate()
        assert self.process.wait(60) == 0
        _, alive = psutil.wait_procs(family, 30)
        assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
        shutil.rmtree(self.log.parent)


@pytest.fixture(scope="module")
def server():
    started = Server()
    yield started
    started.stop()


@pytest.fixture(scope="module")
def films(phantoms):
    paths = sorted(phantoms.glob("images/*"))[:40]
    as_dicom = [dicom(cxr_ray.read_image(path), PatientName=SECRET) for path in paths[:8]]
    return [*as_dicom, *(path.read_bytes() for path in paths[8:])]


def test_each_of_many_mixed_requests_gets_its_own_answer_and_leaves_no_trace(server, films):
    model = cxr_ray.load_model(RUN)
    uploads = [*films, b"", b"<html>", films[-1][:200], films[0][:700], crashing_dicom()]
    wanted = model.predict(uploads)
    assert wanted["Mass"].nunique() == len(films)
    order = random.Random(0).choices(range(len(uploads)), k=300)
    with ThreadPoolExecutor(8) as clients:
        answers = list(
            clients.map(lambda n: server.ask(uploads[n], f"/predict?name={SECRET[4:]}"), order)
        )
    for number, (status, answer) in zip(order, answers, strict=True):
        row = wanted.iloc[number]
        if number >= len(films):
            assert status == 422 and row["error"] in answer["detail"]
            continue
        np.testing.assert_allclose(
            list(answer["scores"].values()), list(row[list(model.classes)]), atol=1e-6
        )
        assert "|".join(answer["called"]) == row["called"] and answer["cautions"] == model.cautions
    written = [file for file in server.log.parent.rglob("*") if file.is_file()]
    assert len(written) > 5 and not [file for file in written if b"Secret" in file.read_bytes()]


def test_a_lateral_is_marked_and_the_interface_is_described(server, films, phantoms):
    lateral = dicom(cxr_ray.read_image(phantoms / "images/0000_0.png"), ViewPosition="LL")
    assert "lateral" in server.ask(lateral)[1]["unlike_training"]
    assert server.ask(path="/health") == (200, {"status": "ok"})
    description = server.ask(path="/openapi.json")[1]
    assert (
        "application/octet-stream"
        in description["paths"]["/predict"]["post"]["requestBody"]["content"]
    )


def test_a_wrong_request_gets_its_4xx(server, films):
    assert server.ask(b"x", **{"Content-Length": str(10**10)})[0] == 413  # without waiting for it
    assert server.ask(iter([bytes(10**6)] * 101))[0] == 413
    assert server.ask(films[0], **{"Content-Type": "multipart/form-data; boundary=x"})[0] == 415
    assert server.ask(films[0], Host="rebound.example")[0] == 403
    assert server.ask(films[0], Origin="http://elsewhere.example")[0] == 403
    with socket.create_connection(("127.0.0.1", server.port)) as broken_off:
        broken_off.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nabc"
        )
    assert server.ask(films[0])[0] == 200 and "Traceback" not in server.log.read_text()


def test_it_listens_only_on_loopback_and_any_other_address_needs_a_token(server):
    family = [server.process, *server.process.children(recursive=True)]
    listening = [x for process in family for x in process.net_connections() if x.status == "LISTEN"]
    assert {x.laddr.ip.removeprefix("::ffff:") for x in listening} <= {"127.0.0.1", "::1"}
    refused = command("serve", RUN, "--host", "0.0.0.0")
    assert refused.returncode == 2 and "CXR_RAY_TOKEN" in refused.stderr
    assert "cannot listen" in command("serve", RUN, "--port", server.port).stderr


def test_a_film_dropped_on_the_page_gets_its_scores_once_the_token_is_given(films):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    server = Server(CXR_RAY_TOKEN=TOKEN)
    try:
        assert (
            server.ask(films[0])[0] == server.ask(films[0], Authorization="Bearer wrong")[0] == 401
        )
        scores = server.ask(films[0], Authorization=f"Bearer {TOKEN}")[1]["scores"]
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium).new_page()
            page.goto(f"http://127.0.0.1:{server.port}/")
            page.dispatch_event(
                "#drop",
                "drop",
                {"dataTransfer": page.evaluate_handle(DRAGGED_FILE, list(films[0]))},
            )
            page.fill("#token", TOKEN)
            page.press("#token", "Enter")
            expect(page.locator("#rows")).to_contain_text(f"Mass{scores['Mass']:.1%}")
            expect(page.locator("#status")).to_have_text("<b>x.dcm")
            page.set_input_files(
                "#file", {"name": "x.txt", "mimeType": "text/plain", "buffer": b"x"}
            )
            expect(page.locator("#status")).to_contain_text("cannot be read")
            expect(page.locator("#result")).to_be_hidden()
    finally:
        server.stop()
