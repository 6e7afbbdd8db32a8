"""The plots of the reports, each as the content of an SVG file."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from cxr_ray.catalog.task import has_both_labels
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.summary import MEAN
from cxr_ray.evaluation.thresholds import roc_curve
from cxr_ray.report.plotting import BLUE, GREY, ORANGE, new_figure, plot_style, shorten, to_svg

SIDE = 4.0  # of a square plot, in inches
TICKS = np.linspace(0, 1, 6)
MAX_CURVES = 10
FALSE_POSITIVE_RATES = np.linspace(0, 1, 201)


@plot_style()
def roc_figure(runs: Sequence[Predictions], column: int, title: str) -> bytes | None:
    """Up to `MAX_CURVES` runs' curves and the mean of all, or None if none has both labels."""
    curves = []
    points = []
    for run in runs:
        labels_N, scores_N = run.labels_NC[:, column], run.scores_NC[:, column]
        if has_both_labels(labels_N):
            false_rates, true_rates, _ = roc_curve(labels_N[labels_N >= 0], scores_N[labels_N >= 0])
            curves.append(np.interp(FALSE_POSITIVE_RATES, false_rates, true_rates))
            points.append([run.predicted_NC[labels_N == label, column].mean() for label in (0, 1)])
    if not curves:
        return None
    figure, axes = new_figure(SIDE, SIDE, "1 − specificity", "Sensitivity", title)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    false_rates = np.r_[0, FALSE_POSITIVE_RATES]
    for curve in curves[:MAX_CURVES]:
        axes.plot(false_rates, np.r_[0, curve], color=BLUE, linewidth=0.6, alpha=0.25)
    axes.plot(false_rates, np.r_[0, np.mean(curves, axis=0)], color=BLUE, linewidth=1.8)
    axes.plot(*np.mean(points, axis=0), "o", color=ORANGE, clip_on=False)
    axes.set(xlim=(-0.02, 1), ylim=(0, 1.02), xticks=TICKS, yticks=TICKS)
    return to_svg(figure)


@plot_style()
def reliability_figure(bins: pd.DataFrame, title: str) -> bytes:
    figure, axes = new_figure(SIDE, SIDE, "Predicted probability", "Observed proportion", title)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    axes.plot(bins["score"], bins["observed"], color=BLUE, linewidth=1)
    areas = 6 + 90 * np.sqrt(bins["predictions"] / bins["predictions"].sum())
    axes.scatter(bins["score"], bins["observed"], areas, color=BLUE, clip_on=False)
    axes.set(xlim=(-0.02, 1), ylim=(-0.02, 1.02), xticks=TICKS, yticks=TICKS)
    return to_svg(figure)


@plot_style()
def decision_figure(curve: pd.DataFrame, title: str) -> bytes:
    """One class's rows of decision_curve.csv, up to where the model's benefit has ended."""
    figure, axes = new_figure(SIDE, SIDE, "Risk at which one would act", "Net benefit", title, 0.9)
    thresholds = curve["threshold"]
    top = max(curve["ci_high"].max(), curve["treat_all"].max(), 0.01)
    last_useful = thresholds.where(curve["net_benefit"] > 0.02 * top, 0).max()
    axes.fill_between(thresholds, curve["ci_low"], curve["ci_high"], color=BLUE, alpha=0.18, lw=0)
    axes.plot(thresholds, curve["net_benefit"], color=BLUE, label="Follow the model")
    axes.plot(thresholds, curve["treat_all"], color=ORANGE, linestyle="--", label="Act on all")
    axes.axhline(0, color=GREY, linestyle=":", label="Act on none")
    axes.set(xlim=(0, min(1, last_useful + 0.1)), ylim=(-0.15 * top, 1.35 * top))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.legend(loc="upper right")
    return to_svg(figure)


@plot_style()
def forest_figure(sites: pd.DataFrame, overall: pd.Series, title: str) -> bytes:
    """Each site's AUROC with its interval, from its row of sites.csv, and their mean below."""
    rows = pd.concat([sites, overall.to_frame().T.assign(site="Mean of the sites")])
    labels = list(map(shorten, rows["site"]))
    left = 0.3 + 0.095 * max(map(len, labels))
    figure, axes = new_figure(
        left + 4.6, 1.2 + 0.35 * len(rows), "AUROC (95% interval)", "", title, left
    )
    values, lows, highs = (rows[name].to_numpy(float) for name in ("mean", "ci_low", "ci_high"))
    places = np.arange(len(rows))
    axes.hlines(places, lows, highs, color=BLUE)
    axes.plot(values[:-1], places[:-1], "s", color=BLUE, clip_on=False)
    axes.plot(values[-1], places[-1], "D", color=ORANGE, clip_on=False)
    axes.axvline(0.5, color=GREY, linestyle=":")
    axes.set(xlim=(np.nanmin([0.47, *lows]) - 0.02, 1), ylim=(len(rows) - 0.5, -0.5))
    axes.set_yticks(places, labels)
    return to_svg(figure)


@plot_style()
def learning_curve_figure(curve: pd.DataFrame, title: str) -> bytes:
    """The mean with its interval, and a thin line for each class."""
    figure, axes = new_figure(6.4, 4.2, "Patients in training and validation", "AUROC", title)
    by_class = dict(list(curve.dropna(subset="auroc").groupby("class", sort=False)))
    mean = by_class.pop(MEAN)
    lines = axes.plot(mean["patients"], mean["auroc"], color="black", marker="o", zorder=3)
    axes.fill_between(
        mean["patients"], mean["ci_low"], mean["ci_high"], color=GREY, alpha=0.25, lw=0
    )
    labels = list(map(shorten, by_class))
    if len(by_class) > 1:
        labels.insert(0, f"Mean of {len(by_class)} classes")
        for rows in by_class.values():
            colour = None if len(by_class) <= MAX_CURVES else GREY
            lines += axes.plot(rows["patients"], rows["auroc"], color=colour, lw=1, alpha=0.7)
    named = len(lines) if len(by_class) <= MAX_CURVES else 1
    axes.legend(lines[:named], labels[:named], loc="lower right")
    axes.set_xscale("log")
    axes.set_xticks(mean["patients"], [f"{count:,}" for count in mean["patients"]])
    axes.xaxis.set_minor_locator(NullLocator())
    return to_svg(figure)


@plot_style()
def bucket_figure(rows: pd.DataFrame, title: str) -> bytes:
    """A histogram of one class's similarities, coloured by what selection did with them."""
    figure, axes = new_figure(6.4, 3.2, "Similarity to the class's prototype", "Images", title)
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
    axes.legend(loc="upper left")
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    return to_svg(figure)


@plot_style()
def tradeoff_figure(training_size: pd.Series, auroc: pd.Series, is_winner: pd.Series) -> bytes:
    figure, axes = new_figure(6.4, 3.8, "Training images kept", "Validation AUROC", left=0.95)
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
    axes.legend()
    return to_svg(figure)


@plot_style()
def loss_figure(history: pd.DataFrame) -> bytes:
    figure, axes = new_figure(6.4, 3.8, "Epoch", "Loss")
    handles = []
    for column, colour in (("train_loss", BLUE), ("val_loss", ORANGE)):
        for _, epochs in history.groupby(list(RunId._fields)):
            axes.plot(epochs["epoch"], epochs[column], color=colour, alpha=0.6, marker=".", lw=1)
        handles.append(axes.lines[-1])
    best = history[history["kept"]]
    circles = axes.scatter(best["epoch"], best["val_loss"], facecolor="none", edgecolor="black")
    axes.legend([*handles, circles], ["Training", "Validation", "Best epoch"])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return to_svg(figure)
