"""What survives a lost worker, and a shared decoder, without Ray."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from unittest.mock import patch

import numpy as np
import pytest
from conftest import dicom

from cxr_ray.cluster.failures import RETRIES, WorkerLost, retry_on_worker_loss
from cxr_ray.imaging.isolated_decoder import decode_isolated

FILMS = [dicom(255 * np.eye(8 + n, 400, dtype=np.uint8)) for n in range(40)]


def test_work_is_tried_for_as_long_as_it_gets_further():
    left, told = list(range(10)), []

    def attempt(after_a_loss):
        told.append(after_a_loss)
        yield from left[:1]
        del left[:1]
        raise WorkerLost

    given = []
    with pytest.raises(WorkerLost):
        given.extend(retry_on_worker_loss(attempt))
    assert given == list(range(10))
    assert told == [False] + [True] * (9 + RETRIES)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, multiprocessing.get_context("fork").Pool])
def test_threads_and_forks_each_get_their_own_image(pool):
    decode_isolated(FILMS[0])
    with pool(2) as workers:
        assert list(map(len, workers.map(decode_isolated, FILMS))) == list(range(8, 48))


def test_an_interrupted_call_leaves_no_image_for_the_next():
    decode_isolated(FILMS[0])
    interrupted = patch.object(Connection, "recv", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(KeyboardInterrupt):
        decode_isolated(FILMS[1])
    assert len(decode_isolated(FILMS[2])) == 10
