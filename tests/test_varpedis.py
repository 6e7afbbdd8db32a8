import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cxr_ray
from cxr_ray.cohort.cohort import rarest_finding
from cxr_ray.cohort.similarity import cosine_similarity
from cxr_ray.cohort.varpedis import bucket_ends, select_in_class
from cxr_ray.study.settings import Select


def cloud(seed, count, dimensions=16):
    """Around one direction, with a long tail of less similar points, like real embeddings."""
    rng = np.random.default_rng(seed)
    spread = rng.lognormal(-1, 0.5, (count, 1))
    points = (1 + spread * rng.standard_normal((count, dimensions))) * rng.uniform(1, 9, (count, 1))
    return points.astype(np.float32)


def numpy_similarity(points):
    points = points.astype(float)
    centroid = points.mean(axis=0)
    return points @ centroid / np.linalg.norm(points, axis=1) / np.linalg.norm(centroid)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_faiss_agrees_with_numpy(device, monkeypatch):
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
    points, rule = cloud(seed, count), Select(**settings)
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
