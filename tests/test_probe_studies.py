"""Whole studies with a probe, with shared stages and with a selection that is drawn anew."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from conftest import tiny_study, write_phantoms
from sklearn.metrics import roc_auc_score
from spots import CPU
from test_export import assert_scores_as_predict

import cxr_ray
from cxr_ray import InputError
from cxr_ray.cohort.redraw import redraw
from cxr_ray.learning.classifier import Classifier
from cxr_ray.stages.catalog import settle_defaults
from cxr_ray.stages.training import fitting, stage
from cxr_ray.study.old_formats import stored_defaults, with_train_settings
from cxr_ray.study.study_file import load_study

SOURCE = {"sources": {"nih": {"path": "nowhere"}}}
ALWAYS_SHARE = ["train.share_frozen_stages=true", "train.frozen_stages=2", "train.grow_from=1"]
FOLD_1 = "models/repeat0-fold1-seed0.safetensors"


@pytest.fixture(scope="module")
def probe_study(phantoms, store):
    train = {"recipe": "probe", "size": 64, "precision": "float32"}
    return tiny_study(phantoms / "labels.csv", store, train=train, report={"images": True})


@pytest.fixture(scope="module")
def probe_run(one_ray, probe_study, tmp_path_factory):
    return cxr_ray.run(probe_study, tmp_path_factory.mktemp("probe")).folder


@pytest.fixture(scope="module")
def default_study(phantoms, tmp_path_factory):
    """A small study from pretrained weights, which shares its stages and has a probe."""
    root = tmp_path_factory.mktemp("default")
    torch_weights = Classifier("tiny", 1, CPU, seed=7).state_dict()
    safetensors.numpy.save_file(
        {name: tensor.contiguous().numpy() for name, tensor in torch_weights.items()},
        root / "weights.safetensors",
    )
    study = tiny_study(phantoms / "labels.csv", root / "store")
    study["network"]["weights"] = str(root / "weights.safetensors")
    study["train"] |= {"seeds": 2, "epochs": 3}
    return study


@pytest.fixture(scope="module")
def default_run(one_ray, default_study, tmp_path_factory):
    return cxr_ray.run(default_study, tmp_path_factory.mktemp("default-run")).folder


@pytest.fixture(params=["probe_run", "default_run"])
def either_run(request, one_ray):
    return request.getfixturevalue(request.param)


def test_a_model_predicts_its_folds_stored_scores(either_run, phantoms):
    predictions = pd.read_parquet(either_run / "predictions.parquet").query("fold == 1 & seed == 0")
    scores = predictions.pivot(index="image_id", columns="class")["score"]
    files = [phantoms / name.removeprefix("ward/") for name in scores.index]
    model = cxr_ray.load_model(either_run / FOLD_1)
    np.testing.assert_allclose(model.predict(files)[list(scores)], scores, atol=1e-5)
    assert scores.std().min() > 1e-3
    assert max(heat.max() for heat in model.heat_maps(files[0]).values()) == 1


def test_the_export_scores_as_predict(either_run, phantoms, tmp_path):
    cxr_ray.export(either_run, tmp_path)
    assert_scores_as_predict(either_run, tmp_path, sorted(phantoms.glob("images/*"))[:9])


def test_a_probe_study_learns_is_audited_and_says_what_it_did(probe_run):
    metrics = pd.read_csv(probe_run / "metrics.csv").set_index(["class", "metric"])["mean"]
    assert metrics["mean", "auroc_pooled"] > 0.7
    assert pd.read_csv(probe_run / "history.csv").empty and len(
        pd.read_csv(probe_run / "audit.csv")
    )
    report = (probe_run / "report.html").read_text()
    assert "linear probe was fitted" in report and "epoch" not in report
    assert "Labels to review" in (probe_run / "cases.html").read_text()


def test_a_probe_is_evaluated_on_other_images(probe_run, probe_study, tmp_path):
    write_phantoms(tmp_path / "other", patients=30, size=64, seed=5)
    source = {"kind": "table", "path": str(tmp_path / "other/labels.csv")}
    study = probe_study | {"sources": {"other": source}, "patient_ids": "separate"}
    result = cxr_ray.evaluate(probe_run, study, tmp_path / "out", overrides=["report.images=false"])
    assert result.metrics.set_index(["class", "metric"])["mean"]["mean", "auroc_pooled"] > 0.7


def test_no_test_label_reaches_a_probe(probe_run, probe_study, phantoms, tmp_path):
    """The same given split, with the test images' labels shuffled, gives the same model."""
    table = pd.read_csv(phantoms / "labels.csv")
    table["path"] = [phantoms / path for path in table["path"]]
    is_test = pd.factorize(table["patient"])[0] % 3 == 0
    table["split"] = np.where(is_test, "test", "train")
    models = []
    for name in ("true", "shuffled"):
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        source = {"kind": "table", "path": str(tmp_path / f"{name}.csv")}
        study = probe_study | {"sources": {"ward": source}, "split": {"kind": "given"}}
        out = cxr_ray.run(study, tmp_path / name, overrides=["report.images=false"]).folder
        models.append(pd.read_parquet(out / "predictions.parquet"))
        table.loc[is_test, "labels"] = np.roll(table["labels"][is_test], 5)
    assert not models[0]["label"].equals(models[1]["label"])
    np.testing.assert_allclose(models[0]["score"], models[1]["score"], atol=1e-6)


def test_shared_stages_stay_pretrained_and_are_computed_once(default_run, default_study):
    start = safetensors.numpy.load_file(default_study["network"]["weights"])
    model = safetensors.numpy.load_file(default_run / FOLD_1)
    for name in ("features.conv0.weight", "features.transition1.norm.running_mean"):
        assert (model[name] == start[name]).all()
    name = "features.denseblock2.denselayer1.conv1.weight"
    assert (model[name] != start[name]).any() and (model[f"pretrained.{name}"] == start[name]).all()
    views = sorted(Path(default_study["store"]).glob("activations-*"))
    images = pd.read_parquet(default_run / "images.parquet")["excluded"].isna().sum()
    sizes = [sum(file.stat().st_size for file in view.glob("*.bin")) for view in views]
    assert len(views) == 3 and max(sizes) == images * 16 * 4 * 4 * 2
    assert len({next(view.glob("*.bin")).read_bytes() for view in views}) == 3


def test_either_kind_of_model_serves_as_starting_weights(probe_run, default_run):
    name = "features.denseblock2.denselayer1.conv1.weight"
    for run, stored_name in ((probe_run, f"pretrained.{name}"), (default_run, name)):
        network = Classifier("tiny", 1, CPU, seed=99).load_backbone((run / FOLD_1).read_bytes())
        stored = safetensors.numpy.load_file(run / FOLD_1)[stored_name]
        assert (network.state_dict()[name].numpy() == stored).all()


def test_the_mean_over_seeds_is_scored(default_run, probe_run):
    predictions = pd.read_parquet(default_run / "predictions.parquet")
    means = predictions.groupby(["class", "fold", "image_id"])[["label", "score"]].mean()
    metrics = pd.read_csv(default_run / "metrics.csv").query("metric == 'auroc_mean_of_seeds'")
    found = metrics.set_index("class")["mean"].dropna()
    assert len(found) > 1
    for name in found.index.drop("mean"):
        folds = [fold for _, fold in means.loc[name].groupby("fold")]
        expected = np.mean([roc_auc_score(fold["label"], fold["score"]) for fold in folds])
        assert found[name] == pytest.approx(expected, abs=1e-6)
    assert f"is {found['mean']:.3f}" in (default_run / "report.html").read_text()
    assert "mean_of_seeds" not in (probe_run / "metrics.csv").read_text()


def test_each_epoch_draws_anew_from_the_training_images_alone(
    one_ray, plain_study, tmp_path, monkeypatch
):
    class Captured(Exception):
        pass

    def capture(context, shared, *rest):
        raise Captured(shared)

    monkeypatch.setattr(stage, "_run_as_trials", capture)
    select = {"method": "varpedis", "budget": 4, "buckets": 2, "quantile": 0.2, "redraw": True}
    with pytest.raises(Captured) as caught:
        cxr_ray.run(plain_study | {"select": select}, tmp_path)
    data, _, _, (run, _) = caught.value.args[0]
    splits = pd.read_parquet(tmp_path / "splits.parquet").query("fold == 0")
    allowed = np.flatnonzero((splits["role"] == "train") & ~splits["discarded"])
    assert splits["discarded"].any() and set(run.possible_train_rows) == set(allowed)

    training = fitting.set_up_training(data, run, CPU)
    first, second, again = (training.dataset_for_epoch(epoch) for epoch in (0, 1, 0))
    assert (first.inputs[:] == again.inputs[:]).all() and (
        first.inputs[:] != second.inputs[:]
    ).any()
    buckets = pd.Series(
        list(zip(data.cohort.primary_class_N, splits["bucket"].fillna(-1), strict=True))
    )
    draws = [redraw(run.strata_N, run.train_rows, np.random.default_rng(n)) for n in range(200)]
    assert all(sorted(buckets[rows]) == sorted(buckets[run.train_rows]) for rows in draws)
    assert set(np.concatenate(draws)) == set(allowed)


@pytest.mark.parametrize(
    ("images", "settings", "expected"),
    [
        (100, [], (True, True)),
        (10_000, [], (False, False)),
        (100, ["train.size=512"], (True, False)),
        (100, ["train.frozen_stages=0"], (True, False)),
        (100, ["network.architecture=resnet18"], (True, False)),
        (100, ["train.recipe=varpedis"], (False, False)),
        (100, ["train.share_frozen_stages=true", "train.grow_from=0.6"], (True, False)),
        (100, [*ALWAYS_SHARE, "network.weights=random"], (False, False)),
        (10_000, ALWAYS_SHARE, (False, True)),
        (100, ["train.recipe=probe", "train.epochs=3"], (False, False)),
    ],
)
def test_small_studies_get_a_probe_and_share_their_stages(images, settings, expected):
    train = settle_defaults(load_study(SOURCE, settings), ("Mass",), images).train
    assert (train.with_probe, train.share_frozen_stages) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["select.redraw=true", "select.method=herding"], "draws at random"),
        (["select.redraw=true", "select.method=random", "split.protocol=paper"], "test images"),
        (["select.redraw=true", "select.method=random", "train.recipe=probe"], "needs epochs"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        settle_defaults(load_study(SOURCE, settings), ("Mass",), 100)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], False),
        (["train.seeds=3"], False),
        (["train.with_probe=true"], True),
        (["train.size=96"], True),
    ],
)
def test_a_folder_from_before_the_probe_keeps_its_recipe_until_the_study_changes(
    settings, expected
):
    old = settle_defaults(load_study(SOURCE), ("Mass",), 100).model_dump(mode="json")
    del old["train"]["with_probe"], old["train"]["share_frozen_stages"]
    given = load_study(SOURCE, settings)
    settled = settle_defaults(given, ("Mass",), 100)
    kept = stored_defaults(settled, given, {"format": 3, "study": old})
    assert with_train_settings(settled, kept).train.with_probe is expected


@pytest.mark.parametrize(("version", "expected"), [("0.4.0", False), ("0.5.0", None)])
def test_a_study_file_that_an_older_release_wrote_keeps_its_recipe(version, expected):
    written = SOURCE | {"train": {"size": 64}, "provenance": {"versions": {"cxr-ray": version}}}
    train = load_study(written).train
    assert (train.with_probe, train.share_frozen_stages) == (expected, expected)
