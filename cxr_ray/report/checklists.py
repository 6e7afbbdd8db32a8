"""The items of CLAIM 2024 (Tejani et al.) and TRIPOD+AI (Collins et al. 2024), in our own words.

An item that a run cannot answer is left to the authors.
"""

from typing import TYPE_CHECKING, NamedTuple

from cxr_ray import __version__
from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.task import label_matrix
from cxr_ray.report import methods
from cxr_ray.report.count_tables import describe_size, exclusions
from cxr_ray.report.notes import describe_patients_on_both_sides
from cxr_ray.report.overview import describe_years
from cxr_ray.report.tables import join_names, join_words

if TYPE_CHECKING:
    from cxr_ray.report.page import ReportPage


class Item(NamedTuple):
    topic: str
    claim: str  # its numbers in each checklist
    tripod: str
    answer: str | None = None


ONLY_THE_AUTHORS_KNOW = [
    Item("Title, abstract, background and aims", "1–4", "1–4"),
    Item("Prospective or retrospective design, and the intended use", "5, 6", "3b"),
    Item("The setting, who was eligible before the export, and treatments given", "8", "6a–c"),
    Item("How the images were acquired and de-identified", "11, 13", "9a–c"),
    Item("How the labels were made, by whom, with what blinding and agreement", "14–18", "8a–c"),
    Item("Why this number of patients is enough", "21", "10"),
    Item("Ethical approval, and the involvement of patients and the public", "", "17, 19"),
    Item("Registration, protocol, funding and conflicts of interest", "34, 42, 44", "18a–d"),
    Item("Where others can get the data, the code and the model", "43", "18e, 18f, 22"),
    Item("Any updating of the model after this evaluation", "", "12f, 24"),
    Item("Interpretation, limitations and use in practice", "40, 41", "25–27"),
]


def checklist(page: "ReportPage") -> list[Item]:
    return [
        *_about_the_data(page),
        *_about_the_model(page),
        *_about_the_results(page),
        *ONLY_THE_AUTHORS_KNOW,
    ]


def _about_the_data(page: "ReportPage") -> list[Item]:
    study, images = page.study, page.images
    used = used_images(images)
    sites = join_names(sorted(used["site"].unique()))
    reasons = [f"{count:,} ({reason})" for reason, count in exclusions(images).items()]
    unknown_labels = (label_matrix(used, study.classes) < 0).sum()
    years = describe_years(study, used)
    flow = (
        f"Listed: {describe_size(images)}. Left out: {join_words(reasons) or 'none'}. Used: "
        f"{describe_size(used)}."
    )
    imputed = " ".join(methods.describe_label_rules(study)) or "Nothing was imputed."
    missing = (
        f"{imputed} Among the images used, {unknown_labels:,} labels were unknown, and count as "
        f"neither positive nor negative. Age is unknown for {used['age'].isna().sum():,} images, "
        f"and sex for {used['sex'].isna().sum():,}."
    )
    return [
        Item(
            "Sources of the data",
            "7",
            "5a",
            f"{join_names(list(study.sources))}. The sites are: {sites}.",
        ),
        Item("Dates of the data", "", "5b", f"The images are dated {years}." if years else None),
        Item("Numbers included and left out", "35", "20a, 21", f"{flow} See the flow diagram."),
        Item(
            "Characteristics of the patients",
            "36",
            "16, 20b, 20c",
            "See the table of patient characteristics.",
        ),
        Item("Missing data", "12", "11", missing),
    ]


def _about_the_model(page: "ReportPage") -> list[Item]:
    study, images = page.study, page.images
    answers: dict[str, str] = {}
    if page.origin != "file":
        answers["preparation"] = methods.describe_preprocessing(study)
        answers["software"] = (
            f"cxr-ray {__version__}, on PyTorch and Ray. study.yaml has each library's version."
        )
    if page.origin == "training":
        start = methods.describe_start(study)
        selection = " ".join(methods.describe_selection(study.select))
        answers["split"] = f"{page.design} {describe_patients_on_both_sides(images)}"
        answers["model"] = (
            f"A {methods.network_name(study)}, from {start}. Methods describes its training and "
            "how it was chosen."
        )
        answers["subsets"] = (
            f"{selection or 'No selection was made among the training images.'} "
            f"{methods.describe_weighting(study) or 'The loss was not weighted.'}"
        )
        answers["ensemble"] = "There is one model."
        if study.run_count > 1:
            answers["ensemble"] = (
                "The figures are those of single models. To predict for new images, the "
                f"{study.run_count} models' probabilities are averaged."
            )
    if page.origin == "models":
        answers["split"] = answers["ensemble"] = page.design
    return [
        Item("Preparation of the images", "9", "7, 12b", answers.get("preparation")),
        Item("How the data were divided, and at what level", "19, 20", "12a", answers.get("split")),
        Item(
            "The model, its starting weights and its training",
            "22, 24–26",
            "12c",
            answers.get("model"),
        ),
        Item(
            "Subsets of the training data, and class imbalance", "10", "13", answers.get("subsets")
        ),
        Item("How models were combined into a prediction", "27", "12g", answers.get("ensemble")),
        Item("Software", "23", "", answers.get("software")),
    ]


def _about_the_results(page: "ReportPage") -> list[Item]:
    study, evaluation = page.study, page.evaluation
    answers: dict[str, str] = {}
    if page.predictions:
        answers["output"] = f"A score for each class. {page.thresholds}"
        answers["metrics"] = (
            f"AUROC, sensitivity, specificity, PPV and NPV by {study.evaluation.unit}, with 95% "
            "bootstrap intervals."
        )
        if evaluation.decision_curve is not None and len(evaluation.decision_curve):
            answers["metrics"] += " Calibration slope and intercept, and decision curves."
        answers["results"] = " ".join([*page.verdict.performance, "See Results."])
        is_external = page.origin == "models" or study.split.kind in ("site", "source")
        if page.origin != "file":
            answers["external" if is_external else "internal"] = page.overview.population
        if evaluation.sites is not None:
            answers["sites"] = "See the table and the forest plot of the sites."
        if study.report.images:
            answers["errors"] = (
                "cases.html shows the most confident errors, "
                "and the labels most likely to be wrong."
            )
    if page.predictions and evaluation.audit:
        answers["robustness"] = f"An audit looked for shortcuts. {page.verdict.headline}"
        compared = evaluation.audit.subgroups.dropna(subset="miss_rate_gap")
        if attributes := list(compared["attribute"].unique()):
            answers["fairness"] = (
                f"Subgroups by {join_words(attributes)} were compared, "
                "with intervals for their gaps."
            )
    if page.has_heat_maps:
        answers["explanation"] = (
            "cases.html has heat maps. They were not validated, and do not locate a lesion."
        )
    return [
        Item("The model's output and its threshold", "", "15", answers.get("output")),
        Item("Measures of performance and of uncertainty", "28, 29", "12e", answers.get("metrics")),
        Item("Performance", "37, 38", "23a", answers.get("results")),
        Item("Testing on internal data", "32", "", answers.get("internal")),
        Item("Testing on external data, or why there was none", "33", "", answers.get("external")),
        Item("Differences between hospitals", "", "12d, 23b", answers.get("sites")),
        Item("Robustness", "30", "", answers.get("robustness")),
        Item("Fairness", "", "14", answers.get("fairness")),
        Item("Explanation of the predictions", "31", "", answers.get("explanation")),
        Item("Analysis of errors", "39", "", answers.get("errors")),
    ]
