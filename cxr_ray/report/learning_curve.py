"""A learning curve as a table of text, and in words."""

import pandas as pd

from cxr_ray.evaluation.summary import MEAN
from cxr_ray.report.tables import join_names


def curve_table(curve: pd.DataFrame) -> pd.DataFrame:
    rows = curve[curve["class"] == MEAN]
    cells = {
        "AUROC": map("{:.3f}".format, rows["auroc"]),
        "95% interval": map("{:.3f} – {:.3f}".format, rows["ci_low"], rows["ci_high"]),
    }
    index = [f"{count:,}" for count in rows["patients"]]
    return pd.DataFrame({title: list(column) for title, column in cells.items()}, index)


def describe_curve(curve: pd.DataFrame) -> list[str]:
    """What the last doubling of the patients gained, which is the best guide to the next one."""
    half, whole = (row for _, row in curve[curve["class"] == MEAN].iloc[-2:].iterrows())
    gain, low, high = -half["difference"], -half["difference_high"], -half["difference_low"]
    if low > 0:
        advice = "The curve still rises, so more labelled patients are likely to help."
    else:
        advice = (
            "That is no clear gain. Another doubling is unlikely to add more than "
            f"{max(high, 0):.2f}."
        )
    sentences = [
        f"The AUROC is within sites, for {join_names(whole['detail'].split('|'))}.",
        f"Going from {half['patients']:,} to {whole['patients']:,} patients changed it by "
        f"{gain:+.3f} (95% interval {low:+.3f} to {high:+.3f}). {advice}",
    ]
    without_curve = curve[curve["auroc"].isna()].drop_duplicates("class")
    for reason, rows in without_curve.groupby("detail"):
        sentences.append(f"There is no curve for {join_names(list(rows['class']))}: {reason}.")
    return sentences
