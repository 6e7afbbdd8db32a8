"""Decoding in a process of its own, so that a file that crashes the decoder harms nothing else."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np

from cxr_ray.imaging.decode import decode
from cxr_ray.imaging.file_checks import UnreadableImage

ATTEMPTS = 2  # The first crash may have had another cause.
Decoder = tuple[subprocess.Popen[bytes], Connection]
# A call takes a decoder out, and puts it back only with its answer read. Another thread, a
# forked process or the call after an interrupted one therefore never gets the wrong image.
_idle_decoders: list[Decoder] = []
os.register_at_fork(after_in_child=_idle_decoders.clear)


def decode_isolated(data: bytes) -> np.ndarray:
    for _ in range(ATTEMPTS):
        process, connection = _take_decoder()
        try:
            connection.send_bytes(data)
            image: np.ndarray | UnreadableImage = connection.recv()
        except (EOFError, ConnectionError):
            process.wait()
            continue
        _idle_decoders.append((process, connection))
        if isinstance(image, UnreadableImage):
            raise image
        return image
    raise UnreadableImage("it crashes the decoder")


def _take_decoder() -> Decoder:
    """An idle decoder, or a new one. Its process ends when its connection closes."""
    with suppress(IndexError):
        return _idle_decoders.pop()
    connection, child_connection = multiprocessing.Pipe()
    code = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as this; this.serve()"
    with child_connection:
        process = subprocess.Popen(
            [sys.executable, "-c", code], stdin=child_connection.fileno(), stderr=subprocess.DEVNULL
        )
    connection.recv()  # If the process cannot start, that must not be blamed on a file.
    return process, connection


def serve() -> None:
    connection = Connection(sys.stdin.fileno())
    connection.send("ready")
    with suppress(EOFError):
        while True:
            try:
                connection.send(decode(connection.recv_bytes()))
            except UnreadableImage as error:
                connection.send(error)
