"""Draw the plots of results/ from the tables beside them.

python -m benchmarks.plots
"""

from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

RESULTS = Path(__file__).parents[1] / "results"
OURS, OTHERS = "#1b6ca8", "#777777"
SPEED_TITLES = {
    "plain": "Plain PyTorch",
    "soonest": "cxr-ray, probe",
    "best": "cxr-ray, default recipe",
    "usual-densenet": "Usual probe,\nDenseNet-121",
    "usual-mobilenet": "Usual probe, MobileNetV4",
}
SELECTION_TITLES = {"varpedis": "VarPEDIS", "kcenter": "k-center", "herding": "Herding"}


def draw_speed(axes: Axes) -> None:
    for row in pd.read_csv(RESULTS / "speed.csv").itertuples():
        title = SPEED_TITLES.get(row.name, "Tuned timm loop")
        colour = OURS if title.startswith("cxr-ray") else OTHERS
        axes.plot(row.seconds, row.auroc, "o", color=colour)
        below = {"xytext": (0, -6), "textcoords": "offset points", "ha": "center", "va": "top"}
        axes.annotate(title, (row.seconds, row.auroc), color=colour, size=9, **below)
    axes.set(xscale="log", xlim=(15, 3000), ylim=(0.68, 0.77), ylabel="Mean AUROC of 14 findings")
    axes.set_xticks([30, 60, 300, 1800], ["30 s", "1 min", "5 min", "30 min"])
    axes.set_xlabel("Time for three folds on two cores")


def draw_selection(axes: Axes) -> None:
    table = pd.read_csv(RESULTS / "selection.csv")
    table = table.query("patients == 'development' and figure == 'mean'")
    for number, (method, title) in enumerate(SELECTION_TITLES.items()):
        rows = table[table["method"] == method]
        errors = [rows["difference"] - rows["ci_low"], rows["ci_high"] - rows["difference"]]
        places = [place + (number - 1) / 8 for place in range(len(rows))]
        axes.errorbar(places, rows["difference"], errors, fmt="o", label=title)
    axes.axhline(0, color=OTHERS, linewidth=1)
    axes.set_xticks(range(len(rows)), rows["budget"])
    axes.set(xlabel="Images kept of each class", ylabel="AUROC less a random subset's")
    axes.legend(frameon=False)


def main() -> None:
    matplotlib.rcParams["svg.hashsalt"] = "results"  # The same table then gives the same file.
    for name, draw in {"speed": draw_speed, "selection": draw_selection}.items():
        figure = Figure(figsize=(6.4, 3.4), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes)
        figure.savefig(RESULTS / f"{name}.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
