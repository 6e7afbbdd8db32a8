"""A drawn phantom for each row of NIH's label table, in NIH's layout.

python -m benchmarks.speed.phantom_nih Data_Entry_2017_v2020.csv FOLDER

After the first tenth, every 300th image is a changed copy of one of the first images, for the
duplicate search to find. copies.txt lists those.
"""

import csv
import shutil
import sys
from itertools import cycle
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np

from benchmarks.imaging.duplicates import CHANGES, changed_copy
from cxr_ray.demo.phantoms import FINDINGS, Anatomy, draw_chest

SIZE = 128
ROWS_PER_COPY = 300


def write_one(path: Path, findings: str) -> None:
    patient, film = map(int, path.stem.split("_"))
    anatomy = Anatomy.random(np.random.default_rng(patient))
    drawn = [name for name in findings.split("|") if name in FINDINGS]
    rng = np.random.default_rng([patient, film, 1])
    # Bare phantoms are far more alike than chests are, so each gets blotches of its own.
    blotches = cv2.resize(rng.normal(0, 20, (24, 24)), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    image = np.clip(draw_chest(anatomy, drawn, rng, SIZE) + blotches, 0, 255).astype(np.uint8)
    cv2.imwrite(path, image, [cv2.IMWRITE_JPEG_QUALITY, 90])


def main(table: Path, folder: Path) -> None:
    (folder / "images").mkdir(parents=True)
    shutil.copy(table, folder)
    with table.open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    films = [((folder / "images" / name).with_suffix(".jpg"), found) for name, found, *_ in rows]
    with Pool(initializer=cv2.setNumThreads, initargs=[1]) as pool:
        pool.starmap(write_one, films, chunksize=256)
    copies = [path for path, _ in films[len(films) // 10 :: ROWS_PER_COPY]]
    for copy, (original, _), change in zip(copies, films, cycle(CHANGES), strict=False):
        cv2.imwrite(copy, changed_copy(cv2.imread(original, cv2.IMREAD_GRAYSCALE), change))
    (folder / "copies.txt").write_text("".join(f"{path.stem}\n" for path in copies))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
