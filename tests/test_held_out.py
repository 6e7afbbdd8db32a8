"""Splits by time and by site, and training on a share of the patients."""

import numpy as np
import pytest
from conftest import checked
from test_patients import table

import cxr_ray
from cxr_ray.catalog import held_out
from cxr_ray.catalog.listing import used_images
from cxr_ray.catalog.readers import READERS
from cxr_ray.cohort.cohort import Role
from cxr_ray.cohort.splits import make_folds
from cxr_ray.report.notes import data_notes
from cxr_ray.report.overview import make_overview
from cxr_ray.stages.catalog import make_cohort

BY_TIME = "split={kind: time, test_from: 2019-01-01}"
BY_SITE = "split.kind=site"


def planned(folder, overrides, patients, **columns):
    study, images, *_ = checked(
        {"sources": {"s": table(folder, "s", patients, **columns)}}, *overrides
    )
    cohort = make_cohort(study, images)
    folds = list(make_folds(cohort, None, study.split, study.select))
    for fold in folds:
        roles_of_groups = set(zip(cohort.groups_N, fold.roles_N, strict=True))
        assert len(roles_of_groups) == len(set(cohort.groups_N))
    return study, images, folds


def test_by_time_the_test_period_stays_whole_and_returning_patients_are_counted(tmp_path):
    patients = [*range(30), *range(26, 40), 41]
    dates = ["31/12/2018"] * 30 + ["01/01/2019"] * 14 + [""]
    study, images, (fold,) = planned(tmp_path, [BY_TIME], patients, date=dates)
    assert images["excluded"].value_counts().to_dict() == {
        held_out.RETURNING: 4,
        held_out.NO_DATE: 1,
    }
    used = used_images(images)
    assert ((fold.roles_N == Role.test) == (used["date"] == "2019-01-01")).all()
    assert (fold.roles_N == Role.test).sum() == 14
    overview = make_overview(study, used, fold.roles_N == Role.test, "training")
    assert "14 images of 14 patients" in overview.population
    assert "4 patients had images in both periods" in " ".join(data_notes(study, images))


def test_by_site_no_fold_trains_on_its_site_and_a_small_site_is_only_trained_on(tmp_path):
    patients = [*range(24), *range(22, 40), *[50, 51] * 5, 60]
    sites = ["North"] * 24 + ["South"] * 18 + ["Tiny"] * 10 + [""]
    study, images, folds = planned(tmp_path, [BY_SITE], patients, site=sites)
    assert (study.split.test, study.run_count) == (("North", "South"), 2)
    left_out = images.dropna(subset="excluded").groupby("excluded")["site"].agg(list).to_dict()
    assert left_out == {held_out.AT_ANOTHER_SITE: ["North"] * 2, held_out.NO_SITE: ["s"]}
    for site, fold in zip(study.split.test, folds, strict=True):
        assert ((fold.roles_N == Role.test) == (used_images(images)["site"] == site)).all()
    one_site = planned(tmp_path, [BY_SITE, "split.test=south"], patients, site=sites)[0]
    assert one_site.split.test == ("South",)


@pytest.mark.parametrize(
    ("overrides", "columns", "message"),
    [
        ([BY_TIME], {}, "needs dates"),
        ([BY_TIME], {"date": ["01/02/2018", "03/04/2019"] * 15}, "needs dates"),
        ([BY_TIME], {"date": ["2018-05-01"] * 30}, "are from 2018-05-01 to 2018-05-01"),
        (["split.kind=time"], {}, "test_from"),
        (["split={kind: time, test_from: soon}"], {}, "2019-01-31"),
        ([BY_SITE], {}, "needs two sites"),
        ([BY_SITE, "split.test=West"], {"site": ["A", "A", "B"] * 10}, "no site 'West'"),
        (["evaluation.unit=exam"], {}, "which exam"),
        (["evaluation.sensitivity=95"], {}, r"evaluation\.sensitivity.*less than 1"),
        (["evaluation={sensitivity: 0.9, specificity: 0.9}"], {}, "only one of"),
        (["evaluation.prevalence={Hernia: 0.1}"], {}, "no class of this study"),
        (["evaluation.sensitivity=0.9", "task.kind=multiclass"], {}, "no threshold"),
    ],
)
def test_a_question_that_the_data_cannot_answer_is_refused(tmp_path, overrides, columns, message):
    with pytest.raises(cxr_ray.InputError, match=message):
        planned(tmp_path, overrides, range(30), **columns)


def test_sets_with_shifted_dates_cannot_be_split_by_time(tmp_path, monkeypatch):
    assert not READERS["mimic"].has_true_dates and not READERS["brax"].has_true_dates
    monkeypatch.setitem(READERS, "table", READERS["table"]._replace(has_true_dates=False))
    with pytest.raises(cxr_ray.InputError, match="shifted"):
        planned(tmp_path, [BY_TIME], range(30), date=["2018-01-01", "2019-05-05"] * 15)
    study, images, _ = planned(tmp_path, [], range(30), date=["2180-01-01"] * 30)
    assert "2180" not in make_overview(study, images, images.index >= 0, "training").population


def test_later_images_that_a_search_saw_are_neither_tested_nor_trained_on(tmp_path):
    overrides = [BY_TIME, "split.searched=[s/0, s/1, s/3]"]
    _, images, (fold,) = planned(
        tmp_path,
        overrides,
        range(40),
        date=["2018-01-01", "2018-01-01", "2019-05-05", "2019-05-05"] * 10,
    )
    assert list(images.dropna(subset="excluded")["patient"]) == ["3"]
    assert (used_images(images)["date"][fold.roles_N != Role.test] < "2019").all()


def test_small_hospitals_together_are_no_site_to_hold_out(tmp_path):
    sites = ["Large"] * 20 + [f"Clinic {n // 4}" for n in range(20)]
    assert planned(tmp_path, [BY_SITE], range(40), site=sites)[0].split.test == ("Large",)


def test_a_larger_share_keeps_the_smaller_ones_patients_and_the_same_test_set(tmp_path):
    patients = [n // 2 for n in range(400)]
    quarter, half, whole = (
        planned(tmp_path, [f"split.train_share={share}"], patients)[2][0]
        for share in (0.25, 0.5, "null")
    )
    for smaller, larger in ((quarter, half), (half, whole)):
        is_used = smaller.roles_N != Role.unused
        assert (smaller.roles_N == larger.roles_N)[is_used].all()
        assert (smaller.roles_N == Role.test).sum() == (larger.roles_N == Role.test).sum()
        assert (smaller.selection.selected_N == (smaller.roles_N == Role.train)).all()
        trained_on = [np.sum(fold.roles_N == Role.train) for fold in (smaller, larger)]
        assert trained_on[0] == pytest.approx(trained_on[1] / 2, abs=2)
