import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxr_ray import InputError
from cxr_ray.cohort.cohort import USED_ROLES, Cohort, Role
from cxr_ray.cohort.duplicates import join_names
from cxr_ray.cohort.splits import make_folds, require_enough_groups
from cxr_ray.study.settings import SelectSettings, SplitSettings

SMALL_BUCKETS = SelectSettings(
    method="varpedis", threshold=0, buckets=3, min_bucket=3, per_bucket=3, keep_all_up_to=5
)


def random_cohort(seed, patients, prevalence=(0.4, 0.15, 0.03)):
    """Patients with one film or many, whose findings mostly last from film to film."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(patients), rng.zipf(2.2, patients).clip(max=30))
    lasting = rng.random((patients, len(prevalence))) < prevalence
    labels = (lasting[groups] & (rng.random((len(groups), len(prevalence))) < 0.8)).astype(np.int8)
    labels[rng.random(labels.shape) < 0.05] = -1
    return Cohort(
        labels, groups, groups % 7 == 0, np.full(len(groups), -1), groups % 7 == 0, groups < 0
    )


def embeddings_of(cohort, seed=0):
    return np.random.default_rng(seed).random((len(cohort), 8), dtype=np.float32)


@given(
    seed=st.integers(0, 10**6),
    patients=st.integers(4, 80),
    folds=st.integers(2, 6),
    val=st.floats(0.01, 0.5),
)
def test_no_group_has_two_roles_and_each_image_is_tested_once(seed, patients, folds, val):
    cohort = random_cohort(seed, max(patients, folds))
    split = SplitSettings(folds=folds, repeats=2, val=val, seed=seed)
    require_enough_groups(cohort, split)
    made = list(make_folds(cohort, embeddings_of(cohort), split, SMALL_BUCKETS))
    for fold in made:
        groups = [set(cohort.groups_N[fold.roles_N == role]) for role in USED_ROLES]
        assert all(groups)
        assert sum(map(len, groups)) == len(set(cohort.groups_N))
        assert (fold.roles_N[fold.selection.selected_N] == Role.train).all()
    for repeat in (0, 1):
        assert (sum(f.roles_N == Role.test for f in made if f.repeat == repeat) == 1).all()


@given(seed=st.integers(0, 10**6))
def test_a_class_with_a_patient_for_every_fold_is_in_every_fold(seed):
    cohort = random_cohort(seed, 200, (0.4, 0.15, 0))
    patients = np.random.default_rng(seed).choice(200, 5, replace=False)
    cohort.labels_NC[np.searchsorted(cohort.groups_N, patients), 2] = 1
    for fold in make_folds(cohort, None, SplitSettings(seed=seed), SelectSettings()):
        assert (cohort.labels_NC[fold.roles_N == Role.test, 2] == 1).sum() == 1


@pytest.mark.parametrize("seed", range(3))
def test_every_role_has_its_share_of_images_findings_and_sources(seed):
    cohort = random_cohort(seed, 3000)
    columns = np.column_stack([cohort.labels_NC == 1, cohort.sources_N, np.ones(len(cohort))])
    for fold in make_folds(cohort, None, SplitSettings(seed=seed), SelectSettings()):
        for role, share in zip(USED_ROLES, (0.7, 0.1, 0.2), strict=True):
            shares = columns[fold.roles_N == role].sum(axis=0) / columns.sum(axis=0)
            np.testing.assert_allclose(shares, share, atol=0.015)


def test_a_seed_fixes_the_folds_and_a_repeat_draws_new_ones():
    cohort = random_cohort(0, 500)

    def tests(**split):
        return [
            f.roles_N == Role.test
            for f in make_folds(cohort, None, SplitSettings(**split), SelectSettings())
        ]

    np.testing.assert_array_equal(tests(repeats=2)[:5], tests())
    for others in (tests(repeats=2)[5:], tests(seed=1)):
        assert max((tests()[0] & other).sum() for other in others) < 0.4 * tests()[0].sum()


@given(seed=st.integers(0, 10**6))
def test_selection_changes_no_role_and_never_sees_validation_or_test(seed):
    cohort, split = random_cohort(seed, 60), SplitSettings(folds=3, seed=seed)
    embeddings = embeddings_of(cohort)
    plain = next(make_folds(cohort, None, split, SelectSettings()))
    first = next(make_folds(cohort, embeddings, split, SMALL_BUCKETS))
    embeddings[first.roles_N != Role.train] = np.nan
    second = next(make_folds(cohort, embeddings, split, SMALL_BUCKETS))
    np.testing.assert_array_equal(plain.roles_N, first.roles_N)
    np.testing.assert_equal(first.selection, second.selection)
    assert first.selection.selected_N.sum() < plain.selection.selected_N.sum()


def test_a_given_split_is_kept_and_gains_a_validation_part_only_if_it_has_none():
    cohort = random_cohort(0, 100)
    for roles in ([Role.train, Role.train, Role.test], [Role.train, Role.val, Role.test]):
        given_N = np.array(roles)[cohort.groups_N % 3]
        with_roles = dataclasses.replace(cohort, given_roles_N=given_N)
        (fold,) = make_folds(with_roles, None, SplitSettings(kind="given"), SelectSettings())
        np.testing.assert_array_equal(fold.roles_N == Role.test, given_N == Role.test)
        assert (fold.roles_N == Role.val).any()
        assert (fold.roles_N == given_N).all() == (Role.val in roles)


def test_all_data_has_validation_but_no_test():
    (fold,) = make_folds(random_cohort(0, 50), None, SplitSettings(kind="all"), SelectSettings())
    assert set(fold.roles_N) == {Role.train, Role.val}


def test_the_papers_protocol_selects_first_and_lets_patients_leak():
    cohort, select = random_cohort(0, 100), SMALL_BUCKETS.model_copy(update={"per_bucket": 15})
    made = list(make_folds(cohort, embeddings_of(cohort), SplitSettings(protocol="paper"), select))
    in_use = [(f.roles_N != Role.train) | f.selection.selected_N for f in made]
    assert all((mask == in_use[0]).all() for mask in in_use)
    assert in_use[0].sum() < len(cohort)
    np.testing.assert_array_equal(sum(f.roles_N == Role.test for f in made), in_use[0])
    tested, trained = made[0].roles_N == Role.test, made[0].selection.selected_N
    assert set(cohort.groups_N[tested]) & set(cohort.groups_N[trained])


def test_too_few_patients_and_too_high_a_threshold_are_refused():
    with pytest.raises(InputError, match="at least 5 patients"):
        require_enough_groups(random_cohort(0, 4), SplitSettings())
    cohort, select = random_cohort(0, 60), SMALL_BUCKETS.model_copy(update={"threshold": 0.9999})
    with pytest.raises(InputError, match="discards every training image"):
        next(make_folds(cohort, embeddings_of(cohort), SplitSettings(), select))


def test_duplicates_join_patients_in_chains():
    patients = np.array(["d", "c", "c", "b", "a", "e"], dtype=object)
    assert list(join_names(patients, np.array([[0, 1], [2, 3]]))) == list("bbbbae")


def test_one_sources_validation_rows_do_not_stand_for_another_source():
    cohort = random_cohort(0, 100)
    given_N = np.where(cohort.groups_N % 2, Role.train, Role.test)
    given_N[cohort.groups_N == 7] = Role.val
    cohort = dataclasses.replace(cohort, given_roles_N=given_N)
    (fold,) = make_folds(cohort, None, SplitSettings(kind="given"), SelectSettings())
    assert (fold.roles_N == given_N)[cohort.sources_N].all()
    assert (fold.roles_N[~cohort.sources_N] == Role.val).any()
