"""What all plots share. A plot is the content of an SVG file, whose text stays text."""

import base64
import io
import re
import warnings
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cxr_ray.study.layout import FIGURES

BLUE = "#1f5fa8"
ORANGE = "#c8601a"
GREY = "#8a8f98"
MAX_LABEL_LENGTH = 36
STYLE = {
    "svg.hashsalt": "cxr-ray",
    "svg.fonttype": "none",  # A journal's designer can then edit the text.
    "text.parse_math": False,  # A class's name may hold a dollar sign.
    "text.usetex": False,
    "font.size": 11,
    "legend.frameon": False,
    "legend.fontsize": 10,
}


def plot_style() -> Any:
    """Decorates each function that makes a plot."""
    return mpl.rc_context(STYLE)  # type: ignore[arg-type]


class SavedPlots:
    """Collects the plots of a page, so that each is also saved as a file."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def add(self, svg: bytes, kind: str, class_name: str = "") -> str:
        """Returns the plot as a data URI. Its file is named like `roc-Effusion.svg`."""
        name = re.sub(r"[^\w-]+", "_", f"{kind}-{class_name}".removesuffix("-"))[:60]
        if f"{FIGURES}/{name}.svg".casefold() in map(str.casefold, self.files):
            name += f"-{len(self.files)}"
        self.files[f"{FIGURES}/{name}.svg"] = svg
        return data_uri(svg)


def new_figure(
    width: float, height: float, x_label: str, y_label: str, title: str = "", left: float = 0.75
) -> tuple[Figure, Axes]:
    """Sizes are in inches. Fixed margins are several times faster than an automatic layout."""
    figure = Figure(figsize=(width, height))
    bottom = 0.6
    top = 0.4 if title else 0.15
    place = (left / width, bottom / height, 1 - (left + 0.25) / width, 1 - (bottom + top) / height)
    axes = figure.add_axes(place, xlabel=x_label, ylabel=y_label)
    axes.set_title(shorten(title), y=1)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def shorten(label: str) -> str:
    label = "".join(character if character.isprintable() else " " for character in label)
    return label if len(label) <= MAX_LABEL_LENGTH else label[: MAX_LABEL_LENGTH - 1] + "…"


def to_svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    with warnings.catch_warnings():  # The viewer draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def data_uri(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
