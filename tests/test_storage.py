import json
import os

import numpy as np
import pandas as pd
import pytest

from cxr_ray import InputError, RunError
from cxr_ray.storage import file_digests as digests
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Folder
from cxr_ray.storage.tables import to_csv
from cxr_ray.study.run_folder import claim_folder


def test_a_cache_gives_rows_in_the_order_asked_for(tmp_path):
    cache = ArrayCache(Folder(str(tmp_path)))
    cache.put({"a": np.uint8([1]), "b": np.uint8([2])})
    cache.put({"c": np.uint8([3])})
    assert cache.get(["c", "a", "b", "a"])[:].ravel().tolist() == [3, 1, 2, 1]
    with pytest.raises(RunError, match="lacks 1"):
        cache.get(["a", "z"])


@pytest.mark.parametrize("suffix", ["bin", "json"])
@pytest.mark.parametrize("size", [0, 20])
def test_a_cut_off_shard_is_as_if_never_written(tmp_path, suffix, size):
    cache = ArrayCache(Folder(str(tmp_path)))
    cache.put({"a": np.ones(100)})
    os.truncate(next(tmp_path.glob(f"*.{suffix}")), size)
    assert cache.digests() == set()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps({"format": 99, "files": {}}))
    with pytest.raises(InputError, match="newer cxr-ray"):
        Folder(str(tmp_path)).verified_manifest("m.json")


def test_a_file_is_read_once_unless_it_changes_even_under_its_old_time(tmp_path, monkeypatch):
    reads, read = [], digests.hash_bytes
    monkeypatch.setattr(digests, "MIN_AGE_NS", -(10**9))
    monkeypatch.setattr(digests, "hash_bytes", lambda data: reads.append(1) or read(data))
    path, memo = tmp_path / "a.png", Folder(str(tmp_path / "memo"))
    path.write_bytes(b"one")
    first, again = (digests.file_digests([str(path)], memo, print) for _ in range(2))
    assert (again, len(reads)) == (first, 1)
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests.file_digests([str(path)], memo, print) != first


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    table = pd.DataFrame({"class": ["=1+1", "a,b", "Mass"], "mean": [-0.5, None, 1.0]})
    assert to_csv(table).decode() == 'class,mean\n\'=1+1,-0.5\n"a,b",\nMass,1.0\n'


def test_a_folder_with_someones_files_is_never_taken(tmp_path):
    (tmp_path / "study.yaml").write_text("mine")
    for out in (tmp_path, tmp_path / "study.yaml"):
        with (
            pytest.raises(InputError, match=r"other files|cannot be the run folder"),
            claim_folder(out),
        ):
            pass
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("study.yaml", "mine")]


def test_one_command_at_a_time(tmp_path):
    with claim_folder(tmp_path), pytest.raises(InputError, match="in use"), claim_folder(tmp_path):
        pass
