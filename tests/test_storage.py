import json
import os

import numpy as np
import pyarrow as pa
import pytest

from cxr_ray import InputError, RunError
from cxr_ray.study import digests
from cxr_ray.study.folder import claim
from cxr_ray.study.storage import Folder
from cxr_ray.study.store import Shelf


def test_a_shelf_gives_rows_in_the_order_asked_for(tmp_path):
    shelf = Shelf(Folder(str(tmp_path)))
    shelf.put(["a", "b"], np.array([[1], [2]], dtype=np.uint8))
    shelf.put(["c"], np.array([[3]], dtype=np.uint8))
    assert shelf.get(["c", "a", "b", "a"])[:].ravel().tolist() == [3, 1, 2, 1]
    with pytest.raises(RunError, match="lacks 1"):
        shelf.get(["a", "z"])


@pytest.mark.parametrize("suffix", ["bin", "json"])
@pytest.mark.parametrize("size", [0, 20])
def test_a_cut_off_shard_is_as_if_never_written(tmp_path, suffix, size):
    shelf = Shelf(Folder(str(tmp_path)))
    shelf.put(["a"], np.ones((1, 100)))
    os.truncate(next(tmp_path.glob(f"*.{suffix}")), size)
    assert shelf.digests() == set()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps({"format": 99, "files": {}}))
    with pytest.raises(InputError, match="newer cxr-ray"):
        Folder(str(tmp_path)).committed("m.json")


def test_a_file_is_read_once_unless_it_changes_even_under_its_old_time(tmp_path, monkeypatch):
    reads, read = [], digests.content_digest
    monkeypatch.setattr(digests, "SETTLED_NS", -(10**9))
    monkeypatch.setattr(digests, "content_digest", lambda data: reads.append(1) or read(data))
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
    table = pa.table({"class": ["=1+1", "a,b", "Mass"], "mean": [-0.5, None, 1.0]})
    Folder(str(tmp_path)).write_csv("m.csv", table)
    assert (tmp_path / "m.csv").read_text() == 'class,mean\n\'=1+1,-0.5\n"a,b",\nMass,1.0\n'


def test_a_folder_with_someones_files_is_never_taken(tmp_path):
    (tmp_path / "study.yaml").write_text("mine")
    for out in (tmp_path, tmp_path / "study.yaml"):
        with pytest.raises(InputError, match=r"other files|cannot be the run folder"), claim(out):
            pass
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("study.yaml", "mine")]


def test_one_command_at_a_time(tmp_path):
    with claim(tmp_path), pytest.raises(InputError, match="in use"), claim(tmp_path):
        pass
