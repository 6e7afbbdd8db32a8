"""Decoding in a process of its own, so that a file that crashes the decoder harms nothing else."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np

from cxr_ray.errors import RunError
from cxr_ray.imaging.decode import decode
from cxr_ray.imaging.file_checks import UnreadableImage

ATTEMPTS = 2  # The first crash may not have been the file's fault.
Decoder = tuple[subprocess.Popen[bytes], Connection]
# A decoder returns to this pool only after its reply has been read. So another thread, a forked
# process or the call after an interrupted one never gets the wrong image.
_idle_decoders: list[Decoder] = []
os.register_at_fork(after_in_child=_idle_decoders.clear)


def decode_isolated(data: bytes) -> np.ndarray:
    for _ in range(ATTEMPTS):
        process, connection = _take_decoder()
        try:
            connection.send_bytes(data)
            reply: np.ndarray | Exception = connection.recv()
        except (EOFError, ConnectionError):
            process.wait()
            continue
        _idle_decoders.append((process, connection))
        if isinstance(reply, Exception):
            raise reply
        return reply
    raise UnreadableImage("the file crashes the decoder")


def _take_decoder() -> Decoder:
    """An idle decoder, or a new one. Its process ends when its connection closes."""
    with suppress(IndexError):
        while True:
            process, connection = _idle_decoders.pop()
            if process.poll() is None:  # Ctrl-C in a terminal also ends the idle decoders.
                return process, connection
    connection, child_connection = multiprocessing.Pipe()
    code = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as this; this.serve()"
    with child_connection:
        process = subprocess.Popen(
            [sys.executable, "-c", code], stdin=child_connection.fileno(), stderr=subprocess.DEVNULL
        )
    try:
        connection.recv()  # It sends "ready" once it has started.
    except EOFError:
        raise RunError("the image decoder's process cannot start; install cxr-ray again") from None
    return process, connection


def serve() -> None:
    connection = Connection(sys.stdin.fileno())
    connection.send("ready")
    while True:
        try:
            data = connection.recv_bytes()
        except EOFError:
            return
        try:
            connection.send(decode(data))
        except Exception as error:  # The file must not be blamed for, say, a missing library.
            connection.send(error)
