"""Lungs, markers and copies. The figures on real images are those of benchmarks/."""

import cv2
import numpy as np
import pytest
from conftest import REAL_DATA, needs_real_data

from benchmarks.imaging.cleaning import changes_a_lung, is_removed, lung_mask, stamp
from benchmarks.imaging.duplicates import CHANGES, changed_copy, list_with_thumbnails, thumbnail
from benchmarks.imaging.lung_boxes import boxed_images
from benchmarks.imaging.lungs import crop_of, padded, scores
from cxr_ray.cohort import copy_candidates
from cxr_ray.cohort.duplicates import find_copies, join_names
from cxr_ray.demo.phantoms import Anatomy, draw_chest
from cxr_ray.imaging.copy_detection import descriptor, mirrored_descriptors
from cxr_ray.imaging.lungs import CROP_VERSION, LOCATORS, Lungs, find_lungs, looks_frontal
from cxr_ray.imaging.markers import find_markers
from cxr_ray.imaging.preprocessing import Preprocessing
from cxr_ray.imaging.scaling import WHOLE_IMAGE
from cxr_ray.storage.hashing import hash_values

LUNGS = Lungs(
    np.array([[0.2, 0.2, 0.45, 0.8], [0.55, 0.25, 0.8, 0.7]]),
    np.zeros((2, 4)),
    True,
    LOCATORS[CROP_VERSION],
)
EVERY_STEP = Preprocessing(64, "lungs", remove_markers=True, normalise=True, clahe=True)


def phantom(seed, patient=None, size=320):
    anatomy = Anatomy.random(np.random.default_rng(seed if patient is None else patient))
    return draw_chest(anatomy, [], np.random.default_rng(seed), size)


def copies_among(images, patients=None):
    thumbnails = list(map(thumbnail, images))
    steps = find_copies(np.array(thumbnails), np.array(patients or range(len(images))))
    return [pair for _, pairs in steps for pair in pairs.tolist()]


@pytest.fixture(scope="module")
def boxed():
    return boxed_images(REAL_DATA / "cohen")


@pytest.mark.parametrize("version", LOCATORS)
def test_each_locator_is_small_and_is_still_the_file_that_stored_models_name(version):
    data = LOCATORS[version].file.read_bytes()
    assert len(data) <= 2_000_000 and version.endswith(hash_values(data)[:8])


@pytest.mark.parametrize("shape", [(300, 300), (1, 900), (2, 2)])
def test_an_image_without_lungs_is_kept_whole_and_can_be_prepared(shape):
    noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    assert crop_of(noise) == WHOLE_IMAGE
    assert EVERY_STEP.apply(noise, find_lungs(noise)).shape == (64, 64)


def test_the_crop_is_the_rectangle_around_both_lungs_unless_in_doubt():
    assert LUNGS.crop_box() == pytest.approx((0.2, 0.2, 0.8, 0.8))
    assert LUNGS._replace(errors_24=np.full((2, 4), 0.2)).crop_box() == WHOLE_IMAGE
    image = phantom(0, size=100)
    np.testing.assert_array_equal(
        Preprocessing(60, "lungs").apply(image, LUNGS), image[20:80, 20:80]
    )
    np.testing.assert_array_equal(Preprocessing(100).apply(image, LUNGS), image)


def test_normalising_fills_the_range_and_clahe_raises_local_contrast():
    dull = phantom(0) // 3 + 50
    plain, normalised, equalised = (
        Preprocessing(128, "lungs", **step).apply(dull, LUNGS)
        for step in ({}, {"normalise": True}, {"clahe": True})
    )
    assert (normalised.min(), normalised.max()) == (0, 255)
    assert np.diff(equalised.astype(int)).std() > 1.5 * np.diff(plain.astype(int)).std()


def test_text_is_filled_in_with_grain_but_never_inside_a_lung():
    image = phantom(0)
    marked = cv2.putText(image.copy(), "AP", (10, 28), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255)
    corner = np.s_[10:32, 8:40]
    cv2.putText(marked, "L", (100, 160), cv2.FONT_HERSHEY_SIMPLEX, 0.6, 255)
    after = Preprocessing(320, remove_markers=True).apply(marked, LUNGS)
    assert cv2.absdiff(after, image)[corner].max() < 25
    ink = (marked > 128)[corner]
    grain = [cv2.Laplacian(x[corner], cv2.CV_32F)[ink].std() for x in (after, image)]
    assert 0.5 < grain[0] / grain[1] < 1.5
    np.testing.assert_array_equal(after[64:256, 64:144], marked[64:256, 64:144])
    assert not find_markers(after, LUNGS)[corner].any()


def test_a_cropped_and_windowed_copy_is_found_but_no_follow_up_film():
    films = [phantom(seed, patient=seed // 4) for seed in range(12)]
    copy = (255 * (films[5][8:-14, 12:-6] / 255) ** 0.7).astype(np.uint8)
    copy = cv2.imdecode(cv2.imencode(".jpg", cv2.resize(copy, (260, 280)))[1], 0)
    assert copies_among([*films, copy]) == [[5, 12]]
    export = cv2.resize(films[2], (300, 300), interpolation=cv2.INTER_AREA)
    assert copies_among([*films, export], patients=[0] * 13) == [[2, 12]]


@pytest.mark.parametrize("change", CHANGES)
def test_a_mirrored_inverted_or_turned_copy_is_found(change):
    images = [phantom(seed, patient=seed // 3) for seed in range(6)]
    assert copies_among([*images, changed_copy(images[4], change)]) == [[4, 6]]


def test_mirroring_a_descriptor_describes_the_mirror_image():
    image = thumbnail(phantom(0))
    mirrored = mirrored_descriptors(descriptor(image)[None])[0]
    np.testing.assert_allclose(mirrored, descriptor(np.fliplr(image)), atol=0.05)
    assert np.abs(mirrored - descriptor(image)).max() > 1


@pytest.mark.parametrize("is_exact", [True, False])
def test_the_search_proposes_every_copy_and_few_other_pairs(is_exact):
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=(2000, 100)) @ rng.normal(size=(100, 612)))
    values[1000:1300] = values[:300] + 0.3 * values[1000:1300]
    values[1300:1600] = mirrored_descriptors(values[300:600])
    values[1600:1700] = values[999] + 0.1 * values[1600:1700]  # One image has a hundred copies.
    descriptors = copy_candidates.Descriptors.normalised(values, np.arange(2000))
    if not is_exact:
        index = copy_candidates.build_index(descriptors, 0)
        descriptors = descriptors._replace(serialised_index=index)
    found = [
        copy_candidates.find_neighbours(descriptors, rows)
        for rows in np.arange(2000).reshape(2, -1)
    ]
    pairs = copy_candidates.candidate_pairs(found, 2000)
    proposed = set(map(tuple, pairs.tolist()))
    assert sum((row, 1000 + row, row >= 300) in proposed for row in range(600)) >= 594
    assert len(set(join_names(np.arange(2000), pairs[:, :2])[1600:1700])) == 1
    assert (pairs[:, 0] < pairs[:, 1]).all() and len(pairs) < 8 * 2000 / 3


@pytest.mark.slow
@needs_real_data
def test_the_crop_meets_its_bar_on_unseen_patients(boxed):
    unseen = [b for b in boxed if b.unseen]
    iou, cut = scores(unseen)
    assert iou.mean() >= 0.85 and (cut > 0.05).mean() <= 0.03
    assert scores([padded(b, 0) for b in unseen])[0].mean() >= 0.8


@pytest.mark.slow
@needs_real_data
def test_marker_removal_meets_its_bars(boxed):
    assert np.mean([changes_a_lung(b) for b in boxed]) <= 0.01
    rng = np.random.default_rng(0)
    stamps = [(b.image, stamp(b.image, lung_mask(b), rng)) for b in boxed]
    assert np.mean([is_removed(image, *stamped) for image, stamped in stamps if stamped]) >= 0.95


@pytest.mark.slow
@needs_real_data
def test_cohens_copies_of_hannovers_images_are_found_and_no_nih_patients_are_joined():
    images, thumbnails = list_with_thumbnails(REAL_DATA)
    rows = np.flatnonzero(images["source"].isin(["cohen", "hannover"]) | (images.index % 4 == 0))
    steps = find_copies(np.array(thumbnails)[rows], rows)
    first, second = (images.iloc[side] for side in rows[np.concatenate([p for _, p in steps])].T)
    assert (first["stem"].to_numpy() == second["stem"].to_numpy()).sum() >= 98
    assert not {"nih"} & {*first["source"], *second["source"]}


def test_a_chest_without_a_mediastinum_does_not_look_frontal():
    rng = np.random.default_rng(0)
    frontal = draw_chest(Anatomy.random(rng), ["Effusion"], rng)
    sideways = np.hstack([frontal[:, :90], frontal[:, 60:90].repeat(2, axis=1), frontal[:, 166:]])
    lungs = find_lungs(frontal)
    assert looks_frontal(frontal, lungs) and not looks_frontal(sideways, lungs)
