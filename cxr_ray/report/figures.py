"""The report's plots, as data URIs of SVG images. Any text of the user's is left to the page."""

import base64
import io
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cxr_ray.catalog.task import has_both_labels
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.thresholds import roc_curve

BLUE, ORANGE, GREY = "#1f5fa8", "#c8601a", "#999999"
MAX_CURVES = 10
FALSE_POSITIVE_RATES = np.linspace(0, 1, 201)


def roc_figure(runs: Sequence[Predictions], column: int) -> str | None:
    """Up to `MAX_CURVES` runs' curves and the mean of all, or None if none has both labels."""
    curves = []
    for run in runs:
        labels_N, scores_N = run.labels_NC[:, column], run.scores_NC[:, column]
        if has_both_labels(labels_N):
            false_rates, true_rates, _ = roc_curve(labels_N[labels_N >= 0], scores_N[labels_N >= 0])
            curves.append(np.interp(FALSE_POSITIVE_RATES, false_rates, true_rates))
    if not curves:
        return None
    figure, axes = _new_figure(2.6, 2.6, "1 − specificity", "Sensitivity")
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    false_rates = np.r_[0, FALSE_POSITIVE_RATES]
    for curve in curves[:MAX_CURVES]:
        axes.plot(false_rates, np.r_[0, curve], color=BLUE, linewidth=0.6, alpha=0.25)
    axes.plot(false_rates, np.r_[0, np.mean(curves, axis=0)], color=BLUE, linewidth=1.8)
    axes.set(xlim=(-0.02, 1), ylim=(0, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return _data_uri(figure)


def reliability_figure(bins: pd.DataFrame) -> str:
    figure, axes = _new_figure(2.6, 2.6, "Predicted probability", "Observed proportion")
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    axes.plot(bins["score"], bins["observed"], color=BLUE, linewidth=1)
    areas = 6 + 90 * np.sqrt(bins["predictions"] / bins["predictions"].sum())
    axes.scatter(bins["score"], bins["observed"], areas, color=BLUE, clip_on=False)
    axes.set(xlim=(-0.02, 1), ylim=(-0.02, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return _data_uri(figure)


def bucket_figure(rows: pd.DataFrame) -> str:
    """A histogram of one class's similarities, coloured by what selection did with them."""
    figure, axes = _new_figure(5.5, 2.4, "Similarity to the class's prototype", "Images")
    edges = np.histogram_bin_edges(rows["similarity"].astype(float), 40)
    parts = {
        "Kept": (rows["selected"], BLUE),
        "Not sampled": (~rows["selected"] & ~rows["discarded"], "#cccccc"),
        "Below the threshold": (rows["discarded"], ORANGE),
    }
    below = np.zeros(len(edges) - 1)
    for name, (part, colour) in parts.items():
        top = below + np.histogram(rows.loc[part, "similarity"], edges)[0]
        axes.stairs(top, edges, baseline=below, fill=True, color=colour, label=name)
        below = top
    for edge in rows.groupby("bucket")["similarity"].min().iloc[1:]:
        axes.axvline(edge, color="black", linewidth=0.7, linestyle="--")
    axes.legend(frameon=False, loc="upper left")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    return _data_uri(figure)


def tradeoff_figure(training_size: pd.Series, auroc: pd.Series, is_winner: pd.Series) -> str:
    figure, axes = _new_figure(5.5, 3.2, "Training images kept", "Validation AUROC")
    axes.set_position((0.15, 0.16, 0.8, 0.8))
    axes.scatter(training_size, auroc, 14, color=BLUE, alpha=0.5, linewidths=0, label="Trial")
    best_so_far = auroc.groupby(training_size).max().cummax()
    axes.step(
        best_so_far.index,
        best_so_far,
        where="post",
        color=GREY,
        linewidth=1,
        label="Best up to here",
    )
    winner = (training_size[is_winner], auroc[is_winner])
    axes.scatter(*winner, 70, facecolor="none", edgecolor=ORANGE, label="Winner")
    axes.legend(frameon=False)
    return _data_uri(figure)


def learning_figure(history: pd.DataFrame) -> str:
    figure, axes = _new_figure(5.5, 3.2, "Epoch", "Loss")
    handles = []
    for column, colour in (("train_loss", BLUE), ("val_loss", ORANGE)):
        for _, epochs in history.groupby(list(RunId._fields)):
            axes.plot(epochs["epoch"], epochs[column], color=colour, alpha=0.6, marker=".", lw=1)
        handles.append(axes.lines[-1])
    best = history[history["kept"]]
    circles = axes.scatter(best["epoch"], best["val_loss"], facecolor="none", edgecolor="black")
    axes.legend([*handles, circles], ["Training", "Validation", "Best epoch"], frameon=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _data_uri(figure)


def _new_figure(width: float, height: float, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height))
    left, bottom = 0.65 / width, 0.5 / height
    axes = figure.add_axes(
        (left, bottom, 0.95 - left, 0.96 - bottom), xlabel=x_label, ylabel=y_label
    )
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": "cxr-ray"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
