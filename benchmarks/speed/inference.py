"""Embedding and predicting from 1024² PNG files, beside plain PyTorch, and the quick commands.

python -m benchmarks.speed.inference NIH_FOLDER --originals PNG_FOLDER --work runs/inference
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.speed.against_baselines import command
from benchmarks.speed.baselines import MEAN, STD, Plain, arguments, weight_file
from benchmarks.speed.nih import Nih
from benchmarks.speed.prices import seconds
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Folder

FILES, SAMPLE = 2000, 192


def copies(originals: Path, folder: Path) -> list[Path]:
    """Bytes after a PNG's end change no pixel, but the store takes each file for a new one."""
    contents = [path.read_bytes() for path in sorted(originals.glob("*.png"))]
    paths = [folder / f"{n}.png" for n in range(FILES)]
    folder.mkdir(parents=True)
    for n, path in enumerate(paths):
        path.write_bytes(contents[n % len(contents)] + str(n).encode())
    labels = ["Mass" if n % len(contents) % 2 else "No Finding" for n in range(FILES)]
    pd.DataFrame({"path": paths, "labels": labels}).to_csv(f"{folder}.csv", index=False)
    return paths


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--originals", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    given = parser.parse_args()
    work = given.work.absolute()
    paths = copies(given.originals, work / "files")
    plain = Plain(Nih.read(given.nih)._replace(paths_N=np.array(paths)), weight_file(given.weights))
    plain.start(1)
    plain.logits(np.arange(plain.batch))
    loader_start = seconds(lambda: plain.logits(np.arange(plain.batch)))
    rate = (SAMPLE - plain.batch) / (
        seconds(lambda: plain.logits(np.arange(SAMPLE))) - loader_start
    )
    print(f"plain: {rate:.1f} images/s")

    def show(name: str, took: float) -> None:
        print(f"{name}: {FILES / took:.1f} images/s, {FILES / took / rate:.2f} × plain", flush=True)

    (work / "study.yaml").write_text(
        "sources: {files: {kind: table, path: files.csv}}\n"
        "split: {kind: all}\ntrain: {epochs: 1}\naudit: {enabled: false}\nstore: store\n"
    )
    study = (work / "study.yaml", "--out", work / "run")
    show("prepare, the whole command", command("prepare", *study))
    stages = pd.read_csv(work / "run/timings.csv").set_index("stage")["seconds"]
    show("prepare, through Ray Data", stages["Preparing images"])
    command("run", *study)
    show("predict", command("predict", work / "run", work / "files", "--out", work / "found.csv"))
    one = command("predict", work / "run", paths[0], "--out", work / "one.csv")
    print(f"predict, one image: {one:.1f} s")
    print(f"a finished study again: {command('run', *study):.1f} s")
    print(f"--help: {command('--help'):.2f} s")

    digests = list(pd.read_parquet(work / "run/images.parquet")["digest"][:16])
    pixels, ours = (
        ArrayCache(Folder(str(next(work.glob(f"store/{kind}-*"))))).get(digests)[:]
        for kind in ("pixels", "embeddings")
    )
    plain.model.classifier = torch.nn.Identity()
    images = (
        torch.tensor(pixels)[:, None] / 255 - torch.tensor(MEAN).view(3, 1, 1)
    ) / torch.tensor(STD).view(3, 1, 1)
    with torch.inference_mode():
        cosines = torch.cosine_similarity(plain.forward(images).cpu(), torch.tensor(ours))
    print(f"least cosine to torchvision in float32: {cosines.min():.6f}")


if __name__ == "__main__":
    main()
