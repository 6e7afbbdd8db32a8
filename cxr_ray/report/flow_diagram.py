"""The flow diagram: from the listed images, through the exclusions, to training and test."""

import textwrap
from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from cxr_ray.catalog.listing import used_images
from cxr_ray.report.count_tables import describe_size, exclusions
from cxr_ray.report.plotting import BLUE, plot_style, to_svg

WIDTH = 7.2  # inches
LINE_HEIGHT = 0.21
GAP = 0.45
MAIN_COLUMN = 1.5
SIDE_COLUMN = 2.6
CHARACTERS_IN_A_LINE = 50


@plot_style()
def flow_figure(images: pd.DataFrame, parts: Mapping[str, str]) -> bytes:
    """`parts` has the title and the text of each box in the last row."""
    reasons = exclusions(images)
    left_out = [f"Left out: {reasons.sum():,}" if len(reasons) else "None was left out"]
    for reason, count in reasons.items():
        left_out += textwrap.wrap(
            f"{count:,}: {reason}", CHARACTERS_IN_A_LINE, subsequent_indent="    "
        )
    last_row = [[title, *text.split("\n")] for title, text in parts.items()]
    side_top = 0.2 + 2 * LINE_HEIGHT + GAP
    used_top = side_top + len(left_out) * LINE_HEIGHT + GAP
    last_top = used_top + 2 * LINE_HEIGHT + 1.6 * GAP
    height = last_top + max(map(len, last_row)) * LINE_HEIGHT + 0.2

    figure = Figure(figsize=(WIDTH, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(height, 0))
    axes.set_axis_off()

    def box(x: float, top: float, lines: list[str], alignment: str = "center") -> None:
        frame = {"boxstyle": "square,pad=0.6", "facecolor": "#f1f6fc", "edgecolor": BLUE}
        axes.text(
            x, top, "\n".join(lines), ha=alignment, va="top", bbox=frame, linespacing=1.4, size=10
        )

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": BLUE}, zorder=1)

    box(MAIN_COLUMN, 0.2, ["Listed", describe_size(images)])
    box(SIDE_COLUMN, side_top, left_out, "left")
    box(MAIN_COLUMN, used_top, ["Used", describe_size(used_images(images))])
    arrow((MAIN_COLUMN, 0.3), (MAIN_COLUMN, used_top - 0.08))
    middle = side_top + (len(left_out) - 0.4) * LINE_HEIGHT / 2
    arrow((MAIN_COLUMN - 0.03, middle), (SIDE_COLUMN - 0.08, middle))
    fork = last_top - 0.8 * GAP
    columns = [MAIN_COLUMN + 2.2 * number for number in range(len(last_row))]
    axes.plot([MAIN_COLUMN, MAIN_COLUMN, columns[-1]], [used_top, fork, fork], color=BLUE, lw=1)
    for x, lines in zip(columns, last_row, strict=True):
        box(x, last_top, lines)
        arrow((x, fork - 0.03), (x, last_top - 0.08))
    return to_svg(figure)
