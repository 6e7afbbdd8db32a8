"""A study's design in a line, and its methods as a paragraph for a paper."""

from collections.abc import Sequence

import pandas as pd

from cxr_ray import __version__
from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.readers import READERS
from cxr_ray.catalog.records import DUPLICATE, NOT_SAMPLED
from cxr_ray.evaluation.bootstrap import SAMPLE_COUNT
from cxr_ray.evaluation.shortcuts import MIN_GAIN, PROBE_LIMITS, SITE_LIMIT
from cxr_ray.recipes import MAX_VIEWS, Phase
from cxr_ray.report.tables import count_of, format_share, join_words
from cxr_ray.storage.folder import Manifest
from cxr_ray.storage.paths import as_path
from cxr_ray.study.settings import THRESHOLD_SETTINGS, SelectSettings, Study

NETWORK_NAMES = {"densenet121": "DenseNet-121", "tiny": "four-layer DenseNet"}
OPTIMIZER_NAMES = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
AUGMENTATION_NAMES = {"degrees": "rotation", "flip": "flips", "shift": "shifts"}
BASELINE_NAMES = {"random": "at random", "kcenter": "by k-center", "herding": "by herding"}
METRICS_METHODS = (
    "Metrics were computed for each run and then averaged, with unknown labels left out. 95% "
    f"intervals come from {SAMPLE_COUNT:,} bootstrap resamplings of the test {{}}."
)
AUDIT_METHODS = (
    "To test for shortcuts, cross-validated probes predicted each class from the image's border "
    "with the lungs hidden, from its technical statistics, from the sharp edges in any one place, "
    "and from its metadata. A class counted as confounded if its source, scanner or another "
    f"attribute alone gave an AUROC of at least {SITE_LIMIT}, or if within a source the border "
    f"gave {PROBE_LIMITS['border']}, the technical statistics {PROBE_LIMITS['technique']} or the "
    f"edges {PROBE_LIMITS['mark']}. For such a class we report the AUROC over pairs that those "
    "shortcuts cannot tell apart, and only if the paired intervals of its gains over all the "
    f"probes lay above {MIN_GAIN}."
)


def describe_design(study: Study, images: pd.DataFrame) -> str:
    """For example, `10 runs: 5 folds by patient × 1 repeat × 2 seeds.`"""
    repeats, seeds = count_of(study.split.repeats, "repeat"), count_of(study.train.seeds, "seed")
    runs = count_of(study.run_count, "run")
    return f"{runs}: {_describe_split(study, images)} × {repeats} × {seeds}."


def describe_external_test(models: int, used: int, seen: int) -> str:
    return (
        f"{models} finished models as one, with their own classes, preparation and thresholds, on "
        f"{used:,} images. {seen:,} others were left out because training saw them "
        "or their patients."
    )


def describe_given_scores(images: int) -> str:
    return (
        f"The scores of {count_of(images, 'test image')} were read from a file. "
        "Nothing was trained."
    )


def describe_thresholds(study: Study, where: str = "on the validation images") -> str:
    """How a score becomes a decision."""
    if study.task.kind == "multiclass":
        return "The likeliest class was taken as the prediction."
    by_rule: dict[str, list[str]] = {}
    for name in study.classes:
        rule = f"maximised Youden's index {where}"
        for setting in THRESHOLD_SETTINGS:
            if (value := study.evaluation.value(setting, name)) is not None:
                rule = f"were chosen {where} for a {setting} of {format_share(value)}"
                rule = "were fixed in advance" if setting == "threshold" else rule
        by_rule.setdefault(rule, []).append(name)
    if len(by_rule) == 1:
        return f"Thresholds {rule}."
    return " ".join(
        f"Thresholds for {join_words(names)} {rule}." for rule, names in by_rule.items()
    )


def describe_threshold(select: SelectSettings) -> str:
    if select.quantile is None:
        return f"threshold of {select.threshold:g}"
    return f"quantile of {select.quantile:g}"


def training_methods(study: Study, images: pd.DataFrame, runs: Sequence[Manifest]) -> str:
    """`runs` are the manifests of the training runs."""
    validation = f"A stratified {study.split.val:.1%} of the training data served for validation."
    if study.split.kind == "given" and (used_images(images)["given_role"] == "val").any():
        validation = "The sources' own validation images were used."
    share = study.split.train_share
    sentences = [
        _data_and_preprocessing(study, images),
        f"We trained {count_of(study.run_count, 'model')}, with {_describe_split(study, images)}.",
        *(["The folds were stratified."] if study.split.kind == "folds" else []),
        validation,
        *([f"Only {share:.1%} of the patients outside the test set were used."] if share else []),
        *describe_selection(study.select),
        *_training(study, runs),
    ]
    if study.split.searched:
        sentences.append("Settings were chosen by a search whose patients were never tested on.")
    return " ".join(sentences)


def external_test_methods(
    study: Study, images: pd.DataFrame, models: int, is_complete: bool
) -> str:
    """`is_complete` is false if some of what the models saw could not be checked."""
    extent = "" if is_complete else ", as far as they could be identified"
    return (
        f"{_data_and_preprocessing(study, images)} The {models} finished {network_name(study)} "
        "models of an earlier study were applied unchanged, with their probabilities averaged and "
        "their thresholds frozen. Patients and duplicate images from that study's training were "
        f"left out{extent}."
    )


def given_scores_methods(study: Study, images: pd.DataFrame, thresholds: str) -> str:
    return (
        f"{_describe_data(study, images)} The model's scores were supplied as a table. {thresholds}"
    )


def analysis_methods(study: Study, images: pd.DataFrame, has_test_set: bool) -> str:
    has_id = used_images(images)["patient"].notna()
    unit = "patients"
    if not has_id.all():
        unit = "patients, or images without one" if has_id.any() else "images"
    sentences = [METRICS_METHODS.format(unit)] if has_test_set else []
    if has_test_set and (case := study.evaluation.unit) != "image":
        sentences.append(
            f"Each {case} counted as one case, with the mean of its images' scores, and as "
            "positive if any of its images was."
        )
    if has_test_set and study.audit.enabled:
        sentences.append(AUDIT_METHODS)
    return " ".join([*sentences, f"The analysis used cxr-ray {__version__}."])


def _describe_split(study: Study, images: pd.DataFrame) -> str:
    """It says "by patient" only if that is true."""
    split = study.split
    has_id = used_images(images)["patient"].notna()
    unit = "by patient"
    if not has_id.all():
        unit = "with some patients unknown" if has_id.any() else "by image"
    if split.protocol == "paper":
        unit = "by image after selection, so that a patient can be in both training and test"
    return {
        "folds": f"{split.folds} folds {unit}",
        "given": "the sources' own split",
        "source": f"{join_words(split.test)} held out",
        "time": f"the images from {split.test_from} on held out",
        "site": f"{count_of(len(split.test), 'site')} held out in turn",
        "rest": "the patients set aside from a search as the test set",
        "all": "all the data, with no test set",
    }[split.kind]


def describe_start(study: Study) -> str:
    network = study.network
    if network.weights == "random":
        return (
            "random weights" if network.starts_at_random else "the weights that its code gives it"
        )
    return f"pretrained weights ({as_path(network.weights).name})"


def network_name(study: Study) -> str:
    # With `embed_dim`, the network may have another size than its architecture's name says.
    if "embed_dim" in (study.network.arguments or {}):
        return "vision transformer"
    return NETWORK_NAMES.get(study.network.architecture, study.network.architecture)


def _data_and_preprocessing(study: Study, images: pd.DataFrame) -> str:
    return f"{_describe_data(study, images)} {describe_preprocessing(study)}"


def _describe_data(study: Study, images: pd.DataFrame) -> str:
    used = used_images(images)
    sources = ", ".join(f"{name}: {n:,}" for name, n in used.groupby("source").size().items())
    anonymous = used["patient"].isna().sum()
    patients = used.dropna(subset="patient")["group"].nunique()
    whose = f"of {patients:,} patients" if patients else "without patient ids"
    if patients and anonymous:
        whose += f", and {anonymous:,} of them without a patient id"
    reasons = images["excluded"].dropna()
    kind = "binary" if len(study.classes) == 1 else study.task.kind
    text = (
        f"We used {len(used):,} chest radiographs ({sources}) {whose}, for a "
        f"{kind} task with {count_of(len(study.classes), 'class')}. Of {len(images):,} "
        f"listed images, {len(reasons):,} were left out, {(reasons == DUPLICATE).sum():,} of them "
        "as duplicates."
    )
    if (reasons == NOT_SAMPLED).any():
        text += " A random subset was drawn by class, so prevalence is not natural."
    return " ".join([text, *describe_label_rules(study)])


def describe_label_rules(study: Study) -> list[str]:
    """A sentence for each source that takes a blank or an uncertain label for a definite one."""
    sentences = []
    for name, source in study.sources.items():
        if (source.blank or READERS[source.kind or name].blank) == "negative":
            sentences.append(f"In {name}, a blank label counted as negative.")
        if source.uncertain in ("positive", "negative"):
            sentences.append(f"In {name}, an uncertain label counted as {source.uncertain}.")
    return sentences


def describe_preprocessing(study: Study) -> str:
    steps = {
        "cropped to the lungs where a locator network found them": study.prepare.crop == "lungs",
        f"scaled to {study.train.size} × {study.train.size} pixels": True,
        "cleared of burnt-in markers by inpainting": study.prepare.remove_markers,
        "stretched to the full range of grey": study.prepare.normalise,
        "equalised with CLAHE": study.prepare.clahe,
    }
    return f"Images were {join_words([step for step, done in steps.items() if done])}."


def describe_selection(select: SelectSettings) -> list[str]:
    if select.method == "all":
        return []
    how = BASELINE_NAMES.get(select.method) or (
        f"by VarPEDIS ({select.similarity} similarity, prototype: {select.centroids} × "
        f"{select.prototype}, a {describe_threshold(select)}, {select.buckets} buckets)"
    )
    classes = (
        f"each class of over {select.keep_all_limit}" if select.keep_all_limit else "each class"
    )
    how += ", anew in every epoch" if select.redraw else ""
    return [f"Up to {select.per_class} training images from {classes} were selected {how}."]


def _training(study: Study, runs: Sequence[Manifest]) -> list[str]:
    sentences = _fine_tuning(study, runs) if study.recipe.phases else []
    if study.has_probe:
        sentences += _probe(study, runs)
    if weighting := describe_weighting(study):
        sentences.append(weighting)
    if all(run["calibrated"] for run in runs):
        sentences.append("Probabilities were calibrated on the validation images.")
    return [*sentences, describe_thresholds(study)]


def describe_weighting(study: Study) -> str:
    """It is empty if the loss was not weighted."""
    weightings = {
        "by inverse class size": study.train.class_weights,
        "by a constant per class": study.train.class_constants,
        "to make the source independent of the label where it had both": study.train.source_weights,
    }
    used = [weighting for weighting, is_used in weightings.items() if is_used]
    return f"The loss was weighted {join_words(used)}." if used else ""


def _fine_tuning(study: Study, runs: Sequence[Manifest]) -> list[str]:
    recipe = study.recipe
    network = network_name(study)
    if recipe.hidden:
        network += f" with dropout of {recipe.dropout} and a dense layer of {recipe.hidden}"
    phases = ", and then ".join(map(_phase, recipe.phases))
    changes = join_words(
        [AUGMENTATION_NAMES.get(k, k) for k, size in vars(recipe.augmentation).items() if size]
    )
    augmentation = f"Images were augmented with random {changes}."
    if study.train.augmentation:
        augmentation = f"Images were augmented by the authors' {study.train.augmentation}."
    elif study.shared_stages:
        copies = min(recipe.phases[-1].epochs, MAX_VIEWS) - 1
        augmentation = (
            f"The epochs took turns with each image and with fixed copies of it under random "
            f"{changes} ({copies} for each image)."
            if copies
            else "Images were not augmented."
        )
    loss = "validation loss"
    if any(run["within_sources"] for run in runs):
        loss += (
            " after fitting an offset per source, or the last epoch if no source's validation "
            "images had both labels of a class"
        )
    return [
        f"A {network} was trained from {describe_start(study)}, "
        f"in batches of {recipe.batch_size}: {phases}.",
        *([f"The loss function was {study.train.loss}."] if study.train.loss else []),
        augmentation,
        f"Each run kept the epoch with the lowest {loss}.",
    ]


def _probe(study: Study, runs: Sequence[Manifest]) -> list[str]:
    penalties = [f"{x:g}" for x in sorted({run["probe_penalty"] for run in runs})]
    sentences = [
        f"A linear probe was fitted by ridge regression on a frozen {network_name(study)}'s "
        "feature maps at up to four depths, each averaged to a 4 × 4 grid. Its penalty "
        f"was chosen on each run's validation images ({' or '.join(penalties)})."
    ]
    if all(run["probe_saw_validation"] for run in runs):
        sentences.append("After calibration, it was fitted again with those images included.")
    if study.recipe.phases:
        sentences.append("The logits of the network and the probe were averaged.")
    return sentences


def _phase(phase: Phase) -> str:
    layers = (
        f"all layers after stage {phase.frozen_stages}" if phase.frozen_stages else "all layers"
    )
    trained = "the head" if phase.trains == "head" else layers
    epochs = f"up to {phase.epochs}" if phase.patience else phase.epochs
    rate = f"{'in one cycle up to' if phase.one_cycle else 'at'} a rate of {phase.learning_rate:g}"
    sizes = " and growing image sizes" if phase.first_scale < 1 else ""
    return f"{trained} for {epochs} epochs with {OPTIMIZER_NAMES[phase.optimizer]} {rate}{sizes}"
