"""Paired differences in AUROC between models that were tested on the same images.

The axis T is a model's independent trainings. Those are its repeats, or its seeds if it has only
one repeat.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from cxr_ray.evaluation.bootstrap import BootstrapSamples, Estimate, mean_of_defined
from cxr_ray.evaluation.predictions import Predictions
from cxr_ray.evaluation.summary import MEAN
from cxr_ray.evaluation.within_site import WithinSiteStrata

WORST_SUBGROUP = "worst subgroup"
COLUMNS = ["run", "class", "auroc", "auroc_low", "auroc_high"]
COLUMNS += ["difference", "ci_low", "ci_high", "trainings", "detail"]


def paired_differences(
    models: Mapping[str, Sequence[Predictions]],
    images: pd.DataFrame,
    classes: Sequence[str],
    unproven: Collection[str] = (),
    seed: int = 0,
) -> pd.DataFrame:
    """Each model minus the first: for every class, for their mean, and for the worst subgroup.

    The `unproven` classes, for which a model is not shown to use the lungs, get no figure.
    """
    reference_runs = next(iter(models.values()))
    columns = [column for column, name in enumerate(classes) if name not in unproven]
    strata = WithinSiteStrata.from_labels(reference_runs, images, columns)
    if not strata.overall:
        return pd.DataFrame(columns=COLUMNS)
    samples = BootstrapSamples.draw(reference_runs, pd.factorize(images["group"])[0], seed)
    rng = np.random.default_rng(seed)
    judged = [classes[column] for column in strata.overall]
    rows = []
    reference: dict[str, np.ndarray] = {}
    for model, runs in models.items():
        trainings = _split_into_trainings(runs)
        values_TCD = np.array([strata.auroc_by_class(folds, samples) for folds in trainings])
        figures = dict(zip(judged, values_TCD.swapaxes(0, 1), strict=True))
        figures[MEAN] = mean_of_defined(values_TCD, axis=1)
        details = {MEAN: "|".join(judged)}
        if strata.subgroups:
            values_TSD = np.array([strata.auroc_by_subgroup(folds, samples) for folds in trainings])
            # The worst subgroup is chosen anew in each sample, since that choice is uncertain too.
            worst_D = np.nan_to_num(mean_of_defined(values_TSD), nan=np.inf).argmin(axis=0)
            figures[WORST_SUBGROUP] = values_TSD[:, worst_D, np.arange(len(worst_D))]
            details[WORST_SUBGROUP] = list(strata.subgroups)[worst_D[0]]
        for name, values_TD in figures.items():
            gain = _difference(values_TD, reference[name], rng) if reference else Estimate()
            own = Estimate.from_samples(values_TD)
            rows.append([model, name, *own, *gain, len(trainings), details.get(name)])
        for name in (name for name in classes if name not in judged):
            reason = "not shown to use the lungs" if name in unproven else "too few patients"
            rows.append([model, name, *Estimate(), *Estimate(), len(trainings), reason])
        reference = reference or figures
    return pd.DataFrame(rows, columns=COLUMNS)


def _split_into_trainings(runs: Sequence[Predictions]) -> list[list[Predictions]]:
    """The seeds of one repeat share their selection, so they are less independent than repeats."""
    has_repeats = any(predictions.run_id.repeat for predictions in runs)
    trainings: dict[int, list[Predictions]] = {}
    for predictions in runs:
        number = predictions.run_id.repeat if has_repeats else predictions.run_id.seed
        trainings.setdefault(number, []).append(predictions)
    return list(trainings.values())


def _difference(
    values_TD: np.ndarray, reference_TD: np.ndarray, rng: np.random.Generator
) -> Estimate:
    """Each bootstrap sample also gets random noise for what other seeds could have given."""
    difference_D = mean_of_defined(values_TD) - mean_of_defined(reference_TD)
    sources_of_noise = [values_TD[:, 0], reference_TD[:, 0]]
    if len(values_TD) == len(reference_TD):  # Equally many trainings are taken as pairs.
        sources_of_noise = [values_TD[:, 0] - reference_TD[:, 0]]
    for values_T in sources_of_noise:
        defined = values_T[~np.isnan(values_T)]
        if len(defined) > 1:
            standard_error = defined.std(ddof=1) / np.sqrt(len(defined))
            noise = rng.standard_t(len(defined) - 1, len(difference_D) - 1)
            difference_D[1:] += standard_error * noise
    return Estimate.from_samples(difference_D[None])
