"""Cohen's images with the radiologists' lung boxes, and the patients that the locator never saw."""

import csv
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cxr_ray import read_image

FOLDS = 5
SEEN_UNDER_ANOTHER_ID = {"31"}  # shares a film with patient 30, who is trained on


class Boxed(NamedTuple):
    patient: str
    image: np.ndarray
    lungs_24: np.ndarray  # the image's left box and then its right: x0, y0, x1, y1 as fractions
    fold: int  # by patient; the shipped locator was trained without fold 0

    @property
    def unseen(self) -> bool:
        return self.fold == 0 and self.patient not in SEEN_UNDER_ANOTHER_ID


def boxed_images(cohen: Path) -> list[Boxed]:
    with open(cohen / "metadata.csv", encoding="utf-8") as file:
        patients = {row["filename"]: row["patientid"] for row in csv.DictReader(file)}
    with open(cohen / "lung_boxes.csv", encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    boxed = []
    for name, *edges in rows:
        lungs = np.array(edges, dtype=float).reshape(2, 4)
        fold = zlib.crc32(patients[name].encode()) % FOLDS
        image = read_image(cohen / "images" / name)
        boxed.append(Boxed(patients[name], image, lungs[np.argsort(lungs[:, 0])], fold))
    return boxed
