"""A drawn phantom for each row of NIH's label table, in NIH's layout.

python -m benchmarks.phantom_nih Data_Entry_2017_v2020.csv FOLDER
"""

import csv
import shutil
import sys
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np

from cxr_ray.demo.phantoms import FINDINGS, Anatomy, draw

SIZE = 128


def write_one(path: Path, findings: str) -> None:
    patient, film = map(int, path.stem.split("_"))
    anatomy = Anatomy.random(np.random.default_rng(patient))
    drawn = [name for name in findings.split("|") if name in FINDINGS]
    image = draw(anatomy, drawn, np.random.default_rng([patient, film, 1]), SIZE)
    cv2.imwrite(path, image, [cv2.IMWRITE_JPEG_QUALITY, 90])


def main(table: Path, folder: Path) -> None:
    (folder / "images").mkdir(parents=True)
    shutil.copy(table, folder)
    with table.open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    films = [((folder / "images" / name).with_suffix(".jpg"), found) for name, found, *_ in rows]
    with Pool(initializer=cv2.setNumThreads, initargs=[1]) as pool:
        pool.starmap(write_one, films, chunksize=256)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
