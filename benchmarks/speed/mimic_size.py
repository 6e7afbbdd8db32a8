"""The time and memory of `cxr-ray check` on made-up tables of MIMIC-CXR's size and layout.

    python -m benchmarks.speed.mimic_size FOLDER

It writes the three tables, and an empty file for each of the 377,110 images, unless they are there.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from cxr_ray.catalog.readers.chexpert import FINDING_COLUMNS

IMAGES, EXAMS, PATIENTS = 377_110, 227_835, 65_379
VIEWS = {"AP": 0.39, "PA": 0.255, "LATERAL": 0.22, "LL": 0.093, "": 0.042}


def write_download(
    folder: Path, images: int = IMAGES, exams: int = EXAMS, patients: int = PATIENTS
) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)

    def each_at_least_once(count: int, length: int) -> np.ndarray:
        return np.sort(np.r_[np.arange(count), rng.integers(count, size=length - count)])

    patient_of_exam = each_at_least_once(patients, exams)
    labels = pd.DataFrame(
        {
            "subject_id": 10_000_000 + 150 * patient_of_exam,
            "study_id": 50_000_000 + np.arange(exams),
        }
    )
    is_normal = rng.random(exams) < 0.33
    for heading in FINDING_COLUMNS:
        cells = rng.choice(["1.0", "0.0", "-1.0", ""], exams, p=[0.12, 0.05, 0.03, 0.8])
        labels[heading] = np.where(is_normal, "", cells)
    labels["No Finding"] = np.where(is_normal, "1.0", "")

    rows = labels.iloc[each_at_least_once(exams, images), :2].reset_index(drop=True)
    rows.insert(0, "dicom_id", [rng.bytes(20).hex("-", 4) for _ in range(images)])
    metadata = rows.assign(
        PerformedProcedureStepDescription="CHEST (PA AND LAT)",
        ViewPosition=rng.choice(list(VIEWS), images, p=list(VIEWS.values())),
        Rows=rng.integers(2000, 3100, images),
        Columns=rng.integers(2000, 3100, images),
        StudyDate=(
            pd.Timestamp(2110, 1, 1) + pd.to_timedelta(rows["study_id"] % 36_000, "D")
        ).dt.strftime("%Y%m%d"),
        StudyTime=rng.uniform(0, 240_000, images).round(3),
        ProcedureCodeSequence_CodeMeaning="CHEST (PA AND LAT)",
        ViewCodeSequence_CodeMeaning="",
        PatientOrientationCodeSequence_CodeMeaning="Erect",
    )
    roles = np.array(["validate", "test", *["train"] * 8])[rows["subject_id"] // 150 % 10]
    for name, table in {
        "chexpert": labels,
        "metadata": metadata,
        "split": rows.assign(split=roles),
    }.items():
        table.to_csv(
            folder / f"mimic-cxr-2.0.0-{name}.csv.gz",
            index=False,
            compression={"method": "gzip", "compresslevel": 1},
        )
    for image, patient, exam in rows.itertuples(index=False):
        path = folder / f"files/p{str(patient)[:2]}/p{patient}/s{exam}/{image}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (folder / "study.yaml").write_text("sources: {mimic: {path: .}}\n")


def main(folder: Path) -> None:
    if not (folder / "study.yaml").exists():
        # In a process of its own, so that its memory does not count.
        writer = multiprocessing.Process(target=write_download, args=(folder,))
        writer.start()
        writer.join()
    started = time.perf_counter()
    check = subprocess.Popen([sys.executable, "-m", "cxr_ray", "check", folder / "study.yaml"])
    _, status, usage = os.wait4(check.pid, 0)
    seconds = time.perf_counter() - started
    print(f"check: status {status}, {seconds:.1f} s, at most {usage.ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
