"""The methods paragraph, from the settings and the counts."""

import pandas as pd

from cxr_ray import __version__
from cxr_ray.evaluation.draws import DRAWS
from cxr_ray.evaluation.shortcuts import BORDER_LIMIT, SOURCE_LIMIT
from cxr_ray.learning.recipes import Phase
from cxr_ray.report.tables import listing
from cxr_ray.stages.context import Context
from cxr_ray.stages.preparing.grouping import DUPLICATE
from cxr_ray.stages.preparing.stage import Prepared
from cxr_ray.stages.reporting.counts import discarding
from cxr_ray.stages.survey import NOT_DRAWN, recipe_of, used
from cxr_ray.stages.training.runs import Conditions
from cxr_ray.stages.training.stage import Trained
from cxr_ray.study.settings import Study

NAMES = {
    "densenet121": "DenseNet-121",
    "tiny": "four-layer DenseNet",
    "sgd": "SGD",
    "adam": "Adam",
    "adamw": "AdamW",
}


def methods(context: Context, prepared: Prepared, trained: Trained) -> str:
    study = context.study
    if context.models:
        sentences = [
            _data(study, prepared.images),
            _preparation(study),
            f"The {len(context.models.paths)} finished {_network(study)} models "
            "of an earlier study were applied unchanged, with their probabilities averaged and "
            "their thresholds frozen. Patients and duplicate images from that study's training "
            "were left out.",
        ]
    else:
        sentences = [how_trained(study, prepared.images, trained.conditions)]
    if any(len(run.rows_N) for run in trained.predictions):
        sentences.append(
            "Metrics were computed for each run and then averaged, with unknown labels left out. "
            f"95% intervals come from {DRAWS:,} bootstrap resamplings of the test patients."
        )
        sentences += [_audit()] * study.audit.enabled
    sentences.append(f"The analysis used cxr-ray {__version__}.")
    return " ".join(sentences)


def how_trained(study: Study, images: pd.DataFrame, conditions: Conditions) -> str:
    sentences = [
        _data(study, images),
        _preparation(study),
        _split(study, images),
        _selection(study),
        _training(study, conditions),
        "Settings were chosen by a search whose patients were never tested on."
        * bool(study.split.searched),
    ]
    return " ".join(filter(None, sentences))


def _network(study: Study) -> str:
    return NAMES.get(study.network.architecture, study.network.architecture)


def _data(study: Study, images: pd.DataFrame) -> str:
    usable, excluded = used(images), images["excluded"]
    sources = ", ".join(f"{name}: {n:,}" for name, n in usable.groupby("source").size().items())
    anonymous, copies = usable["patient"].isna().sum(), (excluded == DUPLICATE).sum()
    patients = usable.loc[usable["patient"].notna(), "group"].nunique()
    who = f"of {patients:,} patients" if patients else "without patient ids"
    who += f", and {anonymous:,} of them without a patient id" * bool(anonymous and patients)
    subset = " A random subset was drawn by class, so prevalence is not natural."
    return (
        f"We used {len(usable):,} frontal chest radiographs ({sources}) {who}, for a "
        f"{study.task.kind} task with {len(study.classes)} class{'es' * (len(study.classes) > 1)}. "
        f"Of {len(excluded):,} listed images, {excluded.count():,} were left out, {copies:,} of "
        "them as duplicates." + subset * bool((excluded == NOT_DRAWN).any())
    )


def _preparation(study: Study) -> str:
    prepare = study.prepare
    steps = {
        "cropped to the lungs where a locator network found them": prepare.crop == "lungs",
        f"scaled to {study.train.size} × {study.train.size} pixels": True,
        "cleared of burnt-in markers by inpainting": prepare.remove_markers,
        "stretched to the full range of grey": prepare.normalise,
        "equalised with CLAHE": prepare.clahe,
    }
    return f"Images were {listing([step for step, done in steps.items() if done])}."


def _split(study: Study, images: pd.DataFrame) -> str:
    split = study.split
    known = used(images)["patient"].notna().all()
    unit = "by patient" if known else "so that no known patient was divided"
    if split.protocol == "paper":
        unit = "by image after selection, so that a patient could be in both training and test"
    design = {
        "folds": f"We used {split.folds}-fold cross-validation, stratified and split {unit}",
        "given": "We used the sources' own split",
        "source": f"We held out {listing(list(split.test))} as an external test set",
        "rest": "We tested on patients set aside at random",
        "all": "No test set was held out",
    }[split.kind]
    validation = f"{split.val:.1%} of the training data for validation"
    validation += " where a source had no validation part" * (split.kind == "given")
    return (
        f"{design}, with {validation}. There were {study.run_count} runs in all."
        if study.run_count > 1
        else f"{design}, with {validation}."
    )


def _selection(study: Study) -> str:
    select = study.select
    if select.method == "all":
        return ""
    how = {"random": "at random", "kcenter": "by k-center", "herding": "by herding"}.get(
        select.method,
        f"by VarPEDIS ({select.similarity} similarity, prototype: {select.centroids} × "
        f"{select.prototype}, a {discarding(select)}, {select.buckets} buckets)",
    )
    whole = (
        f" from each class of over {select.kept_whole}" if select.kept_whole else " from each class"
    )
    return f"Up to {select.per_class} training images{whole} were selected {how}."


def _training(study: Study, conditions: Conditions) -> str:
    recipe, train = recipe_of(study), study.train
    start = "random weights" if study.network.weights == "random" else "pretrained weights"
    head = f" with dropout of {recipe.dropout} and a dense layer of {recipe.hidden}" * bool(
        recipe.hidden
    )
    changes = {"degrees": "rotation", "flip": "flips", "shift": "shifts"}
    augmented = [changes.get(name, name) for name, on in vars(recipe.augmentation).items() if on]
    weights = ["by inverse class size"] * bool(train.class_weights)
    weights += ["by a constant per class"] * bool(train.class_constants)
    weights += [
        "to make the source independent of the label, wherever a source had both labels"
    ] * train.source_weights
    loss = "validation loss"
    if conditions.within_sources:
        loss += (
            " after fitting an offset per source, or the last epoch if no source's validation "
            "images had both labels of a class"
        )
    return (
        f"A {_network(study)}{head} was trained from {start}, in batches of "
        f"{recipe.batch_size}: {', and then '.join(map(_phase, recipe.phases))}. Images were "
        f"augmented with random {listing(augmented)}."
        + (f" The loss was weighted {listing(weights)}." if weights else "")
        + f" Each run kept the epoch with the lowest {loss}."
        + " Probabilities were calibrated on the validation images." * conditions.calibrated
        + " Thresholds maximised Youden's index there." * (study.task.kind == "multilabel")
    )


def _phase(phase: Phase) -> str:
    frozen = phase.frozen_stages
    layers = f"all layers after stage {frozen}" if frozen else "all layers"
    return (
        f"{'the head' if phase.trains == 'head' else layers} for "
        f"{'up to ' * bool(phase.patience)}{phase.epochs} epochs with {NAMES[phase.optimizer]} "
        f"{'in one cycle up to' if phase.one_cycle else 'at'} a rate of {phase.learning_rate:g}"
        + " and growing image sizes"
        * (phase.first_scale < 1)
    )


def _audit() -> str:
    return (
        "To test for shortcuts, cross-validated linear probes predicted each class from the "
        "image's frame with the lungs hidden, and from source, view, age and sex. A class counted "
        f"as confounded if its source alone gave an AUROC of at least {SOURCE_LIMIT}, or its frame "
        f"at least {BORDER_LIMIT} within a source. For such a class we report the AUROC over pairs "
        "from the same source, and only if the paired intervals of its gains over both probes lay "
        "above 0."
    )
