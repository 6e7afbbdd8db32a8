import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import cxr_ray
from cxr_ray.cohort import faiss_device
from cxr_ray.cohort.cohort import rarest_finding
from cxr_ray.cohort.selection import _select_by_class
from cxr_ray.cohort.similarity import cosine_similarity
from cxr_ray.cohort.varpedis import bucket_ends, select_in_class
from cxr_ray.study.settings import SelectSettings


def cloud(seed, count, dimensions=16):
    """Around one direction, with a long tail of less similar points, like real embeddings."""
    rng = np.random.default_rng(seed)
    spread = rng.lognormal(-1, 0.5, (count, 1))
    points = (1 + spread * rng.standard_normal((count, dimensions))) * rng.uniform(1, 9, (count, 1))
    return points.astype(np.float32)


def select(points, settings, seed=0):
    return _select_by_class(
        points, np.zeros(len(points), int), settings, np.random.default_rng(seed)
    )


def numpy_similarity(points):
    points = points.astype(float)
    centroid = points.mean(axis=0)
    return points @ centroid / np.linalg.norm(points, axis=1) / np.linalg.norm(centroid)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_faiss_agrees_with_numpy(device, monkeypatch):
    faiss_device.gpu_resources.cache_clear()
    if device == "cpu":
        monkeypatch.setattr(faiss, "get_num_gpus", lambda: 0)
    elif not faiss.get_num_gpus():
        pytest.skip("needs a GPU")
    points = cloud(0, 5000, 1024)  # more than the 2,048 that a search on the GPU can return
    similarity = cosine_similarity(points, points.mean(axis=0))
    np.testing.assert_allclose(similarity, numpy_similarity(points), atol=1e-5)
    np.testing.assert_array_equal(points, cloud(0, 5000, 1024))


@pytest.mark.parametrize(
    ("values", "buckets", "least", "ends"),
    [
        ([0, 1, 2, 4, 5, 7, 8, 9], 3, 2, [3, 5, 8]),  # equal widths are full already
        ([0, 6, 6.5, 7, 7.9, 8.1, 9, 10], 3, 2, [2, 5, 8]),  # widened to 6, then halves at 8
        ([0, 0.1, 0.2, 0.3, 0.4, 0.5, 9], 3, 2, [3, 5, 7]),  # the first leaves enough for the rest
        ([1] * 9, 3, 3, [3, 6, 9]),
    ],
)
def test_the_widening_rule(values, buckets, least, ends):
    assert bucket_ends(np.array(values), buckets, least) == ends


@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 400),
    threshold=st.floats(0.5, 0.95),
    buckets=st.integers(1, 6),
    min_bucket=st.integers(1, 40),
    per_bucket=st.integers(1, 40),
    keep_all_up_to=st.integers(0, 60),
)
def test_algorithm_1(seed, count, **settings):
    points, rule = cloud(seed, count), SelectSettings(**settings)
    selected, similarity, bucket, discarded = select_in_class(
        points, rule, np.random.default_rng(0)
    )
    np.testing.assert_allclose(similarity, numpy_similarity(points), atol=1e-5)
    above = similarity > rule.threshold
    if count <= rule.keep_all_up_to:
        assert selected.all() and not discarded.any()
        return
    np.testing.assert_array_equal(discarded, ~above)
    if above.sum() <= rule.buckets * rule.per_bucket:
        np.testing.assert_array_equal(selected, above)
        return
    np.testing.assert_array_equal(bucket >= 0, above)
    assert (np.diff(bucket[np.argsort(similarity, kind="stable")]) >= 0).all()
    sizes = np.bincount(bucket[above], minlength=rule.buckets)
    assert sizes.min() >= min(rule.min_bucket, above.sum() // rule.buckets)
    np.testing.assert_array_equal(np.bincount(bucket[selected]), sizes.clip(max=rule.per_bucket))


def test_the_papers_settings_keep_a_thousand_and_favour_the_unusual():
    points, labels = cloud(0, 6400), np.array(["common"] * 6000 + ["rare"] * 400)
    rows = cxr_ray.varpedis(points, labels)
    assert [(labels[rows] == name).sum() for name in ("common", "rare")] == [1000, 400]
    similarity = numpy_similarity(points[:6000])
    assert similarity[rows[:1000]].min() > 0.7
    assert np.median(similarity[rows[:1000]]) < np.quantile(similarity, 0.25)
    assert set(rows) != set(cxr_ray.varpedis(points, labels, seed=1))


@given(seed=st.integers(0, 10**6))
def test_the_order_of_rows_does_not_matter(seed):
    rng = np.random.default_rng(seed)
    points, labels, order = cloud(seed, 200), rng.integers(3, size=200), rng.permutation(200)
    rule = {"buckets": 3, "min_bucket": 5, "per_bucket": 5, "keep_all_up_to": 0}
    rows = cxr_ray.varpedis(points, labels, **rule)
    assert len(rows) == 45
    assert set(order[cxr_ray.varpedis(points[order], labels[order], **rule)]) == set(rows)


def test_an_image_counts_for_its_rarest_finding_and_normals_are_a_class():
    labels = np.array([[1, 0], [1, 1], [1, -1], [0, 0], [-1, 0]])
    assert list(rarest_finding(labels)) == [0, 1, 0, 2, 2]


@pytest.mark.parametrize(
    ("points", "labels", "rule"),
    [
        (np.ones((3, 2)), [0, 1], {}),
        (np.full((2, 2), np.nan), [0, 1], {}),
        (np.ones((2, 2)), [0, None], {}),
        (np.ones((2, 2)), [0, 1], {"bukets": 3}),
    ],
)
def test_bad_arguments_are_refused(points, labels, rule):
    with pytest.raises(ValueError):
        cxr_ray.varpedis(points, labels, **rule)


@given(
    method=st.sampled_from(["random", "varpedis", "kcenter", "herding"]),
    count=st.integers(1, 150),
    budget=st.integers(1, 80),
    buckets=st.integers(1, 30),
    seed=st.integers(0, 99),
)
def test_every_method_keeps_exactly_the_budget(method, count, budget, buckets, seed):
    points = cloud(seed, count)
    points[count // 2 :] = points[0]  # equal rows must not be picked as one
    rule = SelectSettings(method=method, budget=budget, buckets=buckets, threshold=-1)
    first, again = (select(points, rule, seed) for _ in range(2))
    assert first.selected_N.sum() == min(count, budget)
    np.testing.assert_array_equal(first.selected_N, again.selected_N)


@pytest.mark.parametrize("method", ["random", "k-center", "herding", "varpedis"])
def test_without_a_budget_all_keep_the_buckets_times_their_share(method):
    rule = SelectSettings(method=method, buckets=4, per_bucket=5, keep_all_up_to=30, threshold=-1)
    kept = [select(cloud(0, n), rule).selected_N.sum() for n in (30, 31)]
    assert kept == [30, 20]


def test_k_center_covers_and_herding_matches_the_mean_better_than_chance():
    points, picked = cloud(0, 500), {}
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    for name in ("random", "kcenter", "herding"):
        picked[name] = points[select(points, SelectSettings(method=name, budget=25)).selected_N]
    cover = {name: (points @ rows.T).max(axis=1).min() for name, rows in picked.items()}
    error = {name: np.linalg.norm(rows.mean(0) - points.mean(0)) for name, rows in picked.items()}
    assert cover["kcenter"] > cover["random"] + 0.1 and error["herding"] < error["random"] / 3


def test_a_quantile_discards_its_share_and_a_budget_is_spread_over_the_buckets():
    rule = SelectSettings(quantile=0.2, threshold=0.999, budget=33, buckets=4)
    selected, similarity, bucket, discarded = select_in_class(
        cloud(0, 200), rule, np.random.default_rng(0)
    )
    assert discarded.sum() == 40 and similarity[discarded].max() < similarity[~discarded].min()
    assert sorted(np.bincount(bucket[selected])) == [8, 8, 8, 9]


def test_several_centroids_and_the_densest_point_find_a_classs_modes():
    rng = np.random.default_rng(0)
    modes = np.eye(8, dtype=np.float32)[[0] * 60 + [1] * 40]
    points = modes + rng.normal(0, np.where(modes[:, :1], 0.1, 0.02), modes.shape).astype(
        np.float32
    )

    def similarity(**rule):
        return select_in_class(points, SelectSettings(**rule), rng).similarity_N

    assert similarity().max() < 0.95 and similarity(centroids=2).min() > 0.85
    densest = similarity(prototype="densest")
    assert densest.argmax() >= 60 and densest.max() == pytest.approx(1)


@pytest.mark.parametrize("measure", ["correlation", "euclidean", "manhattan"])
def test_the_other_similarities_rank_as_scipys_distances_do(measure):
    points = cloud(0, 50)
    found = select_in_class(
        points, SelectSettings(similarity=measure), np.random.default_rng(0)
    ).similarity_N
    distances = cdist(points, [points.mean(axis=0)], measure.replace("manhattan", "cityblock"))
    np.testing.assert_array_equal(found.argsort(), (-distances[:, 0]).argsort())
