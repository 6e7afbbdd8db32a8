"""What the checks share: their images, a way to run a command, and the table of results."""

import csv
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml
from PIL import Image

PASSED = "passed"
FAILED = "failed"
BELOW_TARGET = "below target"
NOT_MEASURED = "not measured"
COLUMNS = ["check", "measure", "value", "verdict", "device", "torch"]
MOST_IMAGES = 400  # for the checks of the product
MOST_IMAGES_FOR_SPEED = 2800
ORIGINAL_SIDE = 1024
DESCRIBE_DEVICE = """
import json, torch
from cxr_ray.learning.hardware import Hardware
hardware = Hardware.detect()
print(json.dumps([hardware.device.type == "cuda", str(hardware), torch.__version__]))
"""


@dataclass(frozen=True)
class Bench:
    out: Path
    work: Path
    has_gpu: bool
    device: str
    torch_version: str

    @classmethod
    def create(cls, nih: Path, out: Path, work: Path) -> "Bench":
        """Link NIH images into `all`, and some of them into `nih` and `other`, by patient."""
        out.mkdir(parents=True, exist_ok=True)
        (out / "gpu.csv").write_text(",".join(COLUMNS) + "\n")
        (out / "log.txt").write_text("")
        tables = sorted(nih.glob("Data_Entry_2017*.csv"))
        if not tables:
            sys.exit(f"{nih} has no Data_Entry_2017 table. Set NIH to the folder that has it.")
        table = pd.read_csv(tables[0])
        files = {path.stem: path for path in nih.glob("images*/**/*.*")}
        table["file"] = table["Image Index"].str.removesuffix(".png").map(files)
        table = table.dropna(subset="file").sample(frac=1, random_state=0)[:MOST_IMAGES_FOR_SPEED]
        few = table[:MOST_IMAGES]
        is_other = few["Patient ID"] % 8 == 0
        for name, rows in (("all", table), ("nih", few[~is_other]), ("other", few[is_other])):
            (work / name / "images").mkdir(parents=True)
            rows.drop(columns="file").to_csv(work / name / "Data_Entry_2017.csv", index=False)
            for file in rows["file"]:
                (work / name / "images" / file.name).symlink_to(file)
        described = subprocess.check_output([sys.executable, "-c", DESCRIBE_DEVICE])
        return cls(out, work, *json.loads(described))

    def run_logged(self, check) -> None:
        """The start of a check's process."""
        multiprocessing.set_start_method("fork", force=True)  # as the baselines' loaders expect
        with (self.out / "log.txt").open("a") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        check(self)

    def record(self, check: str, measure: str, value: object, verdict: str = "") -> None:
        value = f"{value:.4g}" if isinstance(value, float) else value
        with (self.out / "gpu.csv").open("a", newline="") as file:
            row = [check, measure, value, verdict, self.device, self.torch_version]
            csv.writer(file, lineterminator="\n").writerow(row)

    def require(self, check: str, measure: str, value: object, holds: bool) -> None:
        self.record(check, measure, value, PASSED if holds else FAILED)

    def compare(self, check: str, measure: str, ratio: float, target: float) -> None:
        """The targets are for a GPU, so a rehearsal gives no verdict."""
        verdict = PASSED if ratio >= target else BELOW_TARGET
        verdict = verdict if self.has_gpu else "rehearsal"
        self.record(check, f"{measure} (target {target:g})", ratio, verdict)

    def results(self) -> pd.DataFrame:
        return pd.read_csv(self.out / "gpu.csv", dtype=str, keep_default_na=False)

    def study_file(self, name: str, images: str = "nih", **sections: object) -> Path:
        """Without a GPU the images are small, unless `train` gives a size."""
        study = {"sources": {"nih": {"path": str(self.work / images)}}}
        study |= {"store": str(self.work / "store"), **sections}
        study["train"] = {"size": 224 if self.has_gpu else 64} | study.get("train", {})
        file = self.work / f"{name}.yaml"
        file.write_text(yaml.safe_dump(study))
        return file

    def command_line(self, *words: object) -> list[str]:
        return [sys.executable, "-m", "cxr_ray", *map(str, words)]

    def command(self, *words: object) -> tuple[str, float]:
        """Run `cxr-ray`. Returns what it printed and its seconds, and raises if it fails."""
        started = time.perf_counter()
        result = subprocess.run(self.command_line(*words), capture_output=True, text=True)
        seconds = time.perf_counter() - started
        printed = result.stderr + result.stdout
        print(f"$ cxr-ray {' '.join(map(str, words))}  # {seconds:.0f} s\n{printed}", flush=True)
        if result.returncode and "--out" in words:
            log = Path(str(words[words.index("--out") + 1]), "log.txt")
            print(log.read_text() if log.is_file() else "", flush=True)
        result.check_returncode()
        return printed, seconds

    def originals(self, count: int) -> str:
        """A folder of about `count` PNG files as large as NIH's own.

        They are enlarged from the images at hand, and from crops of those if there are too few.
        """
        folder = self.work / f"originals-{count}"
        if (folder / "Data_Entry_2017.csv").exists():
            return folder.name
        (folder / "images").mkdir(parents=True, exist_ok=True)
        table = pd.read_csv(self.work / "all/Data_Entry_2017.csv")
        repeats = max(1, round(count / len(table)))
        table = table.loc[table.index.repeat(repeats)] if self.has_gpu else table[:90]
        files = {path.stem: path for path in (self.work / "all/images").iterdir()}
        sources = table["Image Index"].str.removesuffix(".png").map(files)
        margins = table.groupby("Image Index").cumcount()
        names = [f"{file.stem}{margin}.png" for file, margin in zip(sources, margins, strict=True)]

        def enlarge(source: Path, margin: int, name: str) -> None:
            image = Image.open(source).convert("L")
            box = (margin, margin, image.width, image.height)
            image = image.resize((ORIGINAL_SIDE, ORIGINAL_SIDE), box=box)
            image.save(folder / "images" / name, compress_level=1)

        with ThreadPoolExecutor() as pool:
            list(pool.map(enlarge, sources, margins, names))
        table.assign(**{"Image Index": names}).to_csv(folder / "Data_Entry_2017.csv", index=False)
        return folder.name


def run_records(folder: Path) -> list[dict]:
    """What each finished run of a study noted about itself, in the order in which they started."""
    records = [json.loads(file.read_text()) for file in folder.glob(".cxr-ray/runs/*.json")]
    return sorted(records, key=lambda record: record["worked"][0])


def most_runs_at_once(folder: Path) -> int:
    spans = [record["worked"] for record in run_records(folder)]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)
