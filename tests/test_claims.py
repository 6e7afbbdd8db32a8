"""Each claim of the verdict and the methods is made where it is true, and only there."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import checked
from test_audit import COUNT, audited, two_hospitals
from test_patients import table

from cxr_ray.catalog.listing import used_images
from cxr_ray.report import methods
from cxr_ray.report.cautions import cautions
from cxr_ray.report.overview import make_overview
from cxr_ray.report.verdict import NO_SHORTCUT, make_verdict, warn_of_split_by_image

SEARCHED = "split.searched=[s/0, s/1]"
VARPEDIS = "select.method=varpedis"
HOLD_OUT = "split={kind: source, test: other}"
# A claim, the changes to a plain study that make it true, and those that make it false.
METHODS_CLAIMS = [
    ("We used 40 chest radiographs", [], ["task.most_per_class=10"]),
    ("of 20 patients", [], ["no ids"]),
    ("without patient ids", ["no ids"], []),
    ("2 of them without a patient id", ["some ids"], []),
    ("binary task", [], ["task.kind=multiclass"]),
    ("Of 40 listed images, 0 were left out", [], ["task.most_per_class=10"]),
    ("1 of them as duplicates", ["a duplicate"], []),
    ("prevalence is not natural", ["task.most_per_class=10"], []),
    ("cropped to the lungs", [], ["prepare.crop=none"]),
    ("224 × 224", [], ["train.size=64"]),
    ("cleared of burnt-in markers", ["prepare.remove_markers=true"], []),
    ("stretched", ["prepare.normalise=true"], []),
    ("CLAHE", ["prepare.clahe=true"], []),
    ("We trained 5 models", [], ["train.seeds=2"]),
    ("folds by patient", [], ["no ids"]),
    ("folds by patient", [], ["some ids"]),
    ("folds by patient", [], ["split.protocol=paper"]),
    ("the sources' own split", ["a split"], ["a split", "split.kind=folds"]),
    ("other held out", ["two sources", HOLD_OUT], ["two sources"]),
    ("with no test set", ["split.kind=all"], []),
    ("set aside from a search", [SEARCHED, "split.kind=rest"], [SEARCHED]),
    ("The folds were stratified", [], ["a split"]),
    ("12.5% of the training data served for validation", [], ["a split"]),
    ("own validation images", ["a split"], ["a split", "split.kind=folds"]),
    ("selected by VarPEDIS", [VARPEDIS], ["select.method=random"]),
    ("threshold of 0.7", [VARPEDIS], [VARPEDIS, "select.quantile=0.1"]),
    ("DenseNet-121", [], ["network.architecture=resnet18"]),
    ("from pretrained weights", [], ["network.weights=random"]),
    ("after stage 2 for 5 epochs", [], ["train.frozen_stages=0"]),
    ("A linear probe was fitted", [], ["train.with_probe=false"]),
    ("validation images (10)", [], ["another penalty"]),
    ("fitted again", [], ["fitted once"]),
    ("the network and the probe were averaged", [], ["train.recipe=probe"]),
    ("Each run kept the epoch", [], ["train.recipe=probe"]),
    ("fixed copies", [], ["train.share_frozen_stages=false"]),
    ("not augmented", ["train.epochs=1"], []),
    ("anew in every epoch", [VARPEDIS, "select.redraw=true"], [VARPEDIS]),
    ("flips", ["train.recipe=varpedis"], []),
    ("weighted by inverse class size", ["train.class_weights=true"], []),
    ("source independent of the label", ["train.source_weights=true"], []),
    ("the lowest validation loss.", [], ["within sources"]),
    ("Probabilities were calibrated", [], ["uncalibrated"]),
    ("Youden", [], ["task.kind=multiclass"]),
    ("Youden", [], ["evaluation.sensitivity=0.9"]),
    ("validation images for a sensitivity of 90%", ["evaluation.sensitivity=0.9"], []),
    ("for a specificity of 97.5%", ["evaluation.specificity=0.975"], []),
    ("fixed in advance", ["evaluation.threshold=0.5"], ["evaluation.sensitivity=0.5"]),
    ("Each patient counted as one case", ["evaluation.unit=patient"], []),
    ("Only 50.0% of the patients", ["split.train_share=0.5"], []),
    ("chosen by a search", [SEARCHED], []),
    ("Metrics were computed", [], ["split.kind=all"]),
    ("resamplings of the test patients.", [], ["no ids"]),
    ("To test for shortcuts", [], ["audit.enabled=false"]),
    ("A class counted as confounded", [], ["split.kind=all"]),
    ("For such a class we report", [], ["audit.enabled=false"]),
]


def plain_study(folder, changes):
    """The study and its images. A change without `=` is one to the data or to the training."""
    folder.mkdir()
    patients = [n // 2 for n in range(40)]
    patients = [""] * 40 if "no ids" in changes else patients
    patients = ["", "", *patients[2:]] if "some ids" in changes else patients
    roles = {"split": ["train"] * 20 + ["val"] * 10 + ["test"] * 10} if "a split" in changes else {}
    sources = {"s": table(folder, "s", patients, **roles)}
    if "two sources" in changes:
        sources["other"] = table(folder, "other", range(50, 70))
    study, images, *_ = checked({"sources": sources}, *(x for x in changes if "=" in x))
    if "a duplicate" in changes:
        images.loc[0, "excluded"] = "duplicate"
    return study, images


def methods_text(folder, changes):
    study, images = plain_study(folder, changes)
    run = {
        "within_sources": "within sources" in changes,
        "calibrated": "uncalibrated" not in changes,
        "probe_penalty": 3.0 if "another penalty" in changes else 10.0,
        "probe_saw_validation": "fitted once" not in changes,
    }
    analysis = methods.analysis_methods(study, images, has_test_set=study.split.kind != "all")
    return f"{methods.training_methods(study, images, [run])} {analysis}"


@pytest.mark.parametrize(("claim", "true_with", "false_with"), METHODS_CLAIMS)
def test_a_claim_of_the_methods_goes_when_it_is_false(tmp_path, claim, true_with, false_with):
    assert claim in methods_text(tmp_path / "true", true_with)
    assert claim not in methods_text(tmp_path / "false", false_with)


def test_every_sentence_of_the_methods_has_such_a_test(tmp_path):
    text = methods_text(
        tmp_path / "all", [VARPEDIS, SEARCHED, "train.recipe=covscreen", "train.with_probe=true"]
    )
    *sentences, version = re.split(r"(?<=\.) (?=[A-Z]|95%)", text)
    assert version.startswith("The analysis used cxr-ray")
    claims = [claim for claim, _, _ in METHODS_CLAIMS]
    assert [x for x in sentences if not any(claim in x for claim in claims)] == []


def test_an_external_test_claims_to_have_left_out_only_what_it_could_check(tmp_path):
    study, images = plain_study(tmp_path / "s", [])
    assert methods.external_test_methods(study, images, 5, True).endswith("were left out.")
    assert "were left out." not in methods.external_test_methods(study, images, 5, False)


def verdict_of(case):
    """The verdict on a class A with 30% positives, whose model is good unless `case` says not."""
    rng = np.random.default_rng(0)
    labels = rng.random(COUNT) < (0.01 if case == "rare" else 0.3)
    noise = rng.normal(size=COUNT)
    scores, images, frames = 2 * labels + noise, {}, None
    if case.startswith("two hospitals"):
        special, labels, _, images = two_hospitals(rng)
        scores = 5 * special + noise + (2 * labels if case == "two hospitals" else 0)
    elif case == "guessing":
        scores = noise
    elif case == "reads the border":
        frames = (labels + noise)[:, None]
        scores = frames[:, 0]
    elif case == "reads the age":
        images = {"age": 50 + 10 * (labels + noise).clip(-3, 3)}
        scores = images["age"]
    elif case == "worse for women":
        images = {"sex": rng.choice(["F", "M"], COUNT)}
        scores = np.where(images["sex"] == "F", 1, 4) * labels + noise
    elif case == "only positives":
        labels = labels | True
    audit, _, metrics = audited([labels], [scores], images, frames)
    if case == "no test set":
        audit, metrics = audit.without_model(), pd.DataFrame()
    inherited = ["B is confounded."] if case == "inherited" else []
    return make_verdict(metrics, None if case == "no audit" else audit, inherited), audit


# A claim, a case in which it is true, and one in which it is false.
VERDICT_CLAIMS = [
    ("not audited", "no audit", "good"),
    ("not shown to use the lungs for A", "two hospitals, no skill", "two hospitals"),
    ("but the model does more", "two hospitals", "two hospitals, no skill"),
    ("Use that figure", "two hospitals", "two hospitals, no skill"),
    ("source alone predicts it", "two hospitals", "good"),
    ("is not a diagnostic result", "two hospitals", "good"),
    ("does not clearly beat what is known", "reads the border", "good"),
    ("could not be tested", "rare", "good"),
    ("cautions from their own study", "inherited", "good"),
    ("The AUROC for A is 0.9", "good", "two hospitals, no skill"),
    ("No AUROC can be given", "two hospitals, no skill", "good"),
    ("not clearly better than guessing", "guessing", "good"),
    ("less well in one subgroup (sex: F)", "worse for women", "good"),
    ("All test images of x have A", "only positives", "good"),
    ("has no test set", "no test set", "good"),
]


@pytest.mark.parametrize(("claim", "true_case", "false_case"), VERDICT_CLAIMS)
def test_a_claim_of_the_verdict_goes_when_it_is_false(claim, true_case, false_case):
    for case, is_true in ((true_case, True), (false_case, False)):
        verdict, _ = verdict_of(case)
        assert (claim in " ".join([verdict.headline, *verdict.points])) == is_true


@pytest.mark.parametrize(
    "case",
    ["guessing", "reads the border", "reads the age", "rare", "two hospitals", "no test set"],
)
def test_only_a_model_that_beats_the_probes_is_reassuring_and_has_no_caution(case):
    verdict, audit = verdict_of("good")
    assert (verdict.headline, verdict.alarming, cautions(audit)) == (NO_SHORTCUT, False, [])
    verdict, audit = verdict_of(case)
    assert verdict.alarming and "no strong shortcut" not in verdict.headline and cautions(audit)


@pytest.mark.parametrize("changes", [[], ["no ids"], ["split.protocol=paper"]])
def test_the_headline_warns_of_any_split_by_image(tmp_path, changes):
    study, images = plain_study(tmp_path / "s", changes)
    verdict = warn_of_split_by_image(verdict_of("good")[0], study, used_images(images))
    assert verdict.headline.startswith("The split is by image") == verdict.alarming == bool(changes)


# A claim, the changes that make it true, and those that make it false.
OVERVIEW_CLAIMS = [
    ("No patient was in both training and test", [], ["some ids"]),
    ("No patient was in both training and test", [], ["split.protocol=paper"]),
    ("No patient was in both training and test", [], ["from a file"]),
    ("5-fold cross-validation", [], ["a split"]),
    ("No hospital was held out", ["two sources"], ["two sources", HOLD_OUT]),
    ("trained on the other sites", ["two sources", "split.kind=site"], ["two sources"]),
    ("was trained for this study", [], ["from a file"]),
    ("cannot check", ["from a file"], []),
]


@pytest.mark.parametrize(("claim", "true_with", "false_with"), OVERVIEW_CLAIMS)
def test_a_claim_of_the_first_screen_goes_when_it_is_false(tmp_path, claim, true_with, false_with):
    for changes, is_true in ((true_with, True), (false_with, False)):
        study, images = plain_study(tmp_path / str(is_true), changes)
        used = used_images(images)
        origin = "file" if "from a file" in changes else "training"
        assert (claim in " ".join(make_overview(study, used, used.index >= 10, origin))) == is_true
