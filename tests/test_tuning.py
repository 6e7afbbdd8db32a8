"""Searches and comparisons on a real Ray, with a tiny network."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from conftest import ROOT, checked, command, new_cluster, stamps, tiny_study, write_phantoms

import cxr_ray
from cxr_ray import InputError, RunError
from cxr_ray.check import check
from cxr_ray.cluster.calls import serve_in_worker
from cxr_ray.storage.folder import Folder
from cxr_ray.study.search_space import SearchRange, read_search_space
from cxr_ray.study.settings import TuneSettings
from cxr_ray.study.study_file import load_study
from cxr_ray.tuning import holdout
from cxr_ray.tuning.journal import FINISHED, PROBE, SearchJournal, TrialRecord

SELECT = {"method": "varpedis", "budget": 10}
SPACE = {"select.threshold": [0.1, 0.2, 0.999999], "select.buckets": [2, 3, 5]}


@pytest.fixture(scope="module")
def ward(one_ray, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    write_phantoms(folder, patients=130, size=64)
    return folder


def search_of(ward, table="labels.csv", **tune):
    return tiny_study(
        ward / table,
        ward / "store",
        select=SELECT,
        tune=tune,
        prepare={"duplicates": "identical", "precision": "float32"},
    )


@pytest.fixture(scope="module")
def study(ward):
    return search_of(ward, search="grid", finalists=2, space=SPACE)


@pytest.fixture(scope="module")
def searched(study, tmp_path_factory):
    return cxr_ray.tune(study, tmp_path_factory.mktemp("search"))


def groups(folder, *roles):
    splits, images = (pd.read_parquet(folder / f"{name}.parquet") for name in ("splits", "images"))
    return set(splits[splits["role"].isin(roles)].merge(images)["group"])


def test_a_grid_has_a_row_per_trial_and_trains_equal_selections_once(searched):
    trials = pd.read_csv(searched.folder / "trials.csv")
    assert sorted(trials[list(SPACE)].itertuples(index=False)) == [
        (threshold, buckets) for threshold in SPACE["select.threshold"] for buckets in (2, 3, 5)
    ]
    failed, fine = (trials[(trials["state"] == "failed") == side] for side in (True, False))
    assert set(failed["select.threshold"]) == {0.999999}
    assert failed["error"].str.contains("discards every training image").all()
    for _, pair in fine.groupby("select.buckets"):
        assert list(pair["same_as"].fillna(-1)) == [-1, pair["trial"].iloc[0]]
        assert pair["probe_auroc"].nunique() == 1 and set(pair["images_kept"]) == {50}
    finalists = fine[fine["same_as"].isna()].nlargest(2, "probe_auroc")
    assert set(trials.dropna(subset="finetune_auroc")["trial"]) == set(finalists["trial"])
    assert searched.best == dict(finalists.nlargest(1, "finetune_auroc")[list(SPACE)].iloc[0])


def test_the_report_has_the_verdict_the_heat_map_and_the_failures(searched):
    page = (searched.folder / "report.html").read_text()
    for part in (
        "On the patients set aside, best is",
        "select.threshold ↓, select.buckets →",
        "against training images kept",
        "discards every",
    ):
        assert part in page
    assert "p00" not in page.lower().split("base64")[0]


def test_only_the_winner_and_the_start_meet_the_patients_set_aside(searched):
    seen, aside = groups(searched.folder, "train", "val"), groups(searched.folder, "test")
    assert not seen & aside and len(aside) == pytest.approx(130 / 4, abs=5)
    for name in ("start", "best"):
        assert groups(searched.folder / name, "test") == aside
        metrics = pd.read_csv(searched.folder / name / "metrics.csv").set_index(["class", "metric"])
        scored = searched.holdout.set_index(["run", "class"])
        assert scored["auroc"][name, "mean"] == pytest.approx(metrics["mean"]["mean", "auroc"])


def test_best_yaml_runs_as_it_is_and_never_tests_on_the_searched_groups(searched, tmp_path):
    best = shutil.copy(searched.folder / "best.yaml", tmp_path)
    cxr_ray.run(best, tmp_path / "out", until="select")
    assert groups(tmp_path / "out", "test") == groups(searched.folder, "test")
    assert groups(tmp_path / "out", "train", "val") > groups(searched.folder, "val")
    assert load_study(best).select.buckets == searched.best["select.buckets"]
    values = yaml.safe_load((tmp_path / "best.yaml").read_text())
    with pytest.raises(InputError, match="has patients of ward, and no source has them"):
        cxr_ray.run(
            values | {"sources": {"renamed": values["sources"]["ward"]}}, tmp_path / "other"
        )


def test_a_run_never_replaces_a_search(searched):
    with pytest.raises(InputError, match="holds a search"):
        cxr_ray.run(searched.folder / "best.yaml", searched.folder, update=True)


def test_renaming_one_of_two_sources_does_not_free_its_searched_patients(ward):
    source = {"kind": "table", "path": ward / "labels.csv"}
    study = {"sources": {"a": source, "b2": source}, "split": {"searched": ["a/p0001", "b/p0002"]}}
    with pytest.raises(InputError, match="has patients of b,"):
        checked(study)
    assert checked(study, "sources.b2=null").study.split.searched


def test_on_shuffled_labels_the_winner_scores_chance_and_an_interrupted_search_goes_on(
    ward, tmp_path, monkeypatch
):
    space = {"select.quantile": {"low": 0, "high": 0.6}, "select.buckets": {"low": 1, "high": 9}}
    study, record = (
        search_of(ward, "shuffled.csv", search="random", trials=24, finalists=0, space=space),
        SearchJournal.save,
    )

    def interrupt(journal, attempt):
        record(journal, attempt)
        if attempt.trial == 12:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SearchJournal, "save", interrupt)
        cxr_ray.tune(study, tmp_path)
    ended, before = pd.read_csv(tmp_path / "trials.csv"), stamps(tmp_path, "journal/*.json")
    saved = []
    monkeypatch.setattr(SearchJournal, "save", lambda j, a: saved.append(a.trial) or record(j, a))
    found = cxr_ray.tune(study, tmp_path)
    assert before.items() < stamps(tmp_path, "journal/*.json").items()
    assert len(ended) >= 10 and set(saved) == set(range(24)) - set(ended["trial"])
    assert list(found.trials["trial"]) == list(range(24))

    best = found.holdout.set_index(["run", "class"]).loc["best", "mean"]
    assert best["auroc_low"] < 0.5 < best["auroc_high"]
    assert found.trials["probe_auroc"].max() > best["auroc"]


def test_trials_of_an_older_probe_are_kept_alone_and_tried_again_beside_new_ones(
    ward, tmp_path, monkeypatch
):
    study = search_of(
        ward, search="grid", trials=2, finalists=0, space={"select.budget": [4, 6, 8]}
    )
    save = SearchJournal.save

    def save_as_older(journal, record):
        record.probe_version = 1
        if record.auroc:
            record.auroc = record.objective = 0.123
        save(journal, record)

    with monkeypatch.context() as patch:
        patch.setattr(SearchJournal, "save", save_as_older)
        cxr_ray.tune(study, tmp_path)
    assert list(cxr_ray.tune(study, tmp_path).trials["probe_auroc"]) == [0.123, 0.123]
    extended = cxr_ray.tune(study, tmp_path, overrides=["tune.trials=3"], update=True).trials
    assert len(extended) == 3 and (extended["probe_auroc"] > 0.3).all()


def test_asha_stops_the_trials_that_fall_behind_and_a_crash_shows_its_cause(
    ward, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        holdout, "compare_by_fine_tuning", lambda *given: holdout.compare_by_probe(*given[:-1])
    )
    space = {"train.learning_rate": [1e-7, 2e-7, 3e-7, 4e-7, 1e-2, 2e-2, 1e30], "train.size": [32]}
    study = search_of(ward, search="grid", space=space) | {
        "select": {},
        "audit": {"enabled": False},
    }
    found = cxr_ray.tune(study, tmp_path, overrides=["train.epochs=6"])
    states = found.trials.set_index("train.learning_rate")["state"]
    assert "stopped" in set(states) and states[1e30] == "failed"
    assert "lower train.learning_rate" in found.trials["error"].dropna().iloc[0]
    assert states[found.best["train.learning_rate"]] == "finished"


def test_other_preparations_are_searched_and_images_have_their_price(ward, tmp_path):
    space = {"prepare.clahe": [False, True], "select.budget": [5, None]}
    study = search_of(
        ward, search="grid", finalists=0, space=space, image_cost=5, objective="worst_subgroup"
    )
    found = cxr_ray.tune(study, tmp_path)
    assert found.trials["probe_auroc"].nunique() == 4 and found.best["select.budget"] == 5


def test_a_search_without_a_successful_trial_fails_and_does_not_wait_out_its_time(ward, tmp_path):
    with pytest.raises(RunError, match=r"no trial succeeded.*discards every"):
        cxr_ray.tune(search_of(ward, minutes=600, space={"select.threshold": [0.999999]}), tmp_path)
    assert (
        len(pd.read_csv(tmp_path / "trials.csv")) == 100 and not (tmp_path / "best.yaml").exists()
    )


def test_compare_uses_the_runs_predictions_and_refuses_other_test_images(searched, tmp_path):
    start, best = searched.folder / "start", searched.folder / "best"
    result = command("compare", start, best, start, "--out", tmp_path / "c.csv")
    assert result.returncode == 0 and "not the spread between seeds" in result.stdout, result.stderr
    means = pd.read_csv(tmp_path / "c.csv").query("`class` == 'mean'")
    assert list(means["difference"][1:]) == pytest.approx([means["auroc"].diff().iloc[1], 0])
    with pytest.raises(InputError, match="different test images"):
        cxr_ray.compare([start, ROOT / "tests/stored/format1/run"])
    with pytest.raises(InputError, match="no finished run folder"):
        cxr_ray.compare([start, searched.folder])


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{select.bucket: [1]}", "the nearest is `select.buckets`"),
        ("{split.seed: [1, 2]}", "`split.seed` cannot be searched"),
        ("{select.buckets: [0]}", "select.buckets: Input should be greater"),
        ("{select.buckets: []}", "has no choices"),
        ("{select.buckets: {low: 5, high: 2}}", "low below high"),
        ("{select.buckets: {min: 1}}", "takes a list, or"),
        ("{select.method: {low: all, high: random}}", "not a range"),
        ("{select.per_bucket: [1, 2]}", "no effect while `select.budget` is given"),
        ("{select.method: [random], select.centroids: [2]}", "no effect while"),
    ],
)
def test_a_space_that_cannot_be_meant_is_refused_before_any_work(study, tmp_path, space, message):
    with pytest.raises(InputError, match=message):
        cxr_ray.tune(study, tmp_path / "out", overrides=[f"tune.space={space}"])
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match=message):
        check(load_study(study, [f"tune.space={space}"]))


def test_the_ready_searches_load_and_an_override_replaces_one_of_their_settings():
    space = read_search_space(
        load_study(ROOT / "jobs/tune-selection.yaml", ["tune.space.select.buckets=[4]"])
    )
    assert (
        space["select.buckets"],
        (space["select.threshold"].low, space["select.threshold"].high),
    ) == ([4], (0.7, 0.9))
    assert (
        read_search_space(load_study(ROOT / "jobs/tune-covscreen.yaml"))["train.learning_rate"][0]
        == 1e-6
    )


def journal_of(folder, space, **tune):
    return SearchJournal(Folder(str(folder)), space, TuneSettings(space={"x": 1}, **tune), 0, PROBE)


def finish_trial(journal, number, objective=lambda settings: 0.0):
    settings = journal.suggest(number)
    result = {"state": FINISHED, "objective": objective(settings)}
    journal.save(TrialRecord(stage=PROBE, trial=number, settings=settings, **result))
    return settings


@pytest.mark.parametrize("search", ["grid", "random"])
def test_a_journal_that_is_reopened_for_every_trial_repeats_none(tmp_path, search):
    space = {"x": SearchRange(low=0.0, high=1.0, points=4), "k": ["a", {"b": 1}]}
    tried = [finish_trial(journal_of(tmp_path, space, search=search), n) for n in range(8)]
    assert len({str(settings) for settings in tried}) == 8
    assert len(journal_of(tmp_path, space, search=search).records) == 8


def test_an_imported_grid_goes_on_with_exactly_the_points_that_it_lacks(tmp_path):
    space = {"x": [1, 2, 3], "k": ["a", "b"]}
    old = [{"k": "b", "x": 3}, {"k": "a", "x": 2}]
    records = [TrialRecord(stage=PROBE, trial=n, settings=old[n], objective=0.5) for n in range(2)]
    journal_of(tmp_path, space, search="grid").import_records(records)
    new = [finish_trial(journal_of(tmp_path, space, search="grid"), n) for n in range(2, 6)]
    assert len({str(settings) for settings in old + new}) == 6


def test_optuna_closes_in_on_a_peak_where_random_search_does_not(tmp_path):
    space, distances = {"x": SearchRange(low=0.0, high=1.0), "k": ["a", "b"]}, {}
    for search in ("optuna", "random"):
        journal = journal_of(tmp_path / search, space, search=search)
        tried = [finish_trial(journal, n, lambda s: -abs(s["x"] - 0.8))["x"] for n in range(60)]
        distances[search] = (pd.Series(tried[30:]) - 0.8).abs().median()
    assert distances["optuna"] < distances["random"] / 2


@pytest.mark.usefixtures("one_ray")
def test_a_selector_with_a_large_plan_brings_no_warning_from_ray(capfd):
    with (
        new_cluster() as cluster,
        serve_in_worker(cluster, np.dot, np.ones(100_000)) as dot,
    ):
        assert dot(2)[0] == 2
    assert "object store" not in "".join(capfd.readouterr())
