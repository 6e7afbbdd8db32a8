"""Choosing the images that the report shows, and getting their heat maps and nearest neighbours."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd

from cxr_ray.cluster.calls import iterate_in_worker
from cxr_ray.cohort.similarity import nearest_rows
from cxr_ray.evaluation.predictions import Predictions, RunId
from cxr_ray.evaluation.results import Evaluation
from cxr_ray.finished.models import open_models
from cxr_ray.imaging.heat_maps import MIN_SIZE_FOR_HEAT_MAPS, overlay, to_image_size
from cxr_ray.imaging.scaling import WHOLE_IMAGE, shrink, to_square
from cxr_ray.report.page import TILE_SIZE, Gallery, Tile, TileRow
from cxr_ray.stages.preparing.stage import PreparedImages
from cxr_ray.stages.preparing.workers import read_listed_file
from cxr_ray.stages.runner import Context
from cxr_ray.stages.score_source import ScoreSource
from cxr_ray.storage.array_cache import CachedArrays
from cxr_ray.study.settings import Study

MAX_CLASSES = 20  # This keeps the page well under 15 MB.
CASES_OF_EACH_OUTCOME = 2
CLEANING_EXAMPLES = 6
MARK_EXAMPLES = 3
MAX_DUPLICATES = 200
DOUBTFUL_LABELS = 6
REVIEW_TILE_SIZE = 400

OUTCOMES = {"Found": (1, True), "Missed": (1, False), "False alarm": (0, True)}  # label, prediction
LABEL_NAMES = {1: "positive", 0: "negative", -1: "unknown"}
OUTLINE_COLOUR = (0, 200, 255)


class Case(NamedTuple):
    column: int
    outcome: str
    run: RunId
    row: int
    score: float


def shows_heat_maps(study: Study, source: ScoreSource) -> bool:
    is_fine_enough = study.train.size >= MIN_SIZE_FOR_HEAT_MAPS
    return study.report.images and is_fine_enough and bool(source.model_paths)


class GalleryBuilder:
    def __init__(self, context: Context, prepared: PreparedImages, source: ScoreSource) -> None:
        self._context = context
        self._prepared = prepared
        self._source = source
        self._pixels = prepared.load_cache().pixels.get(prepared.digests)

    def build(
        self,
        runs: list[Predictions],
        classes: dict[str, int],
        selection: dict[str, pd.DataFrame],
        evaluation: Evaluation,
    ) -> Gallery:
        audit, review = evaluation.audit, evaluation.label_review
        reviews = [] if review is None else review.groupby("class", sort=False)
        copies = self._prepared.images.dropna(subset="duplicate_of")[:MAX_DUPLICATES]
        cases = [
            c
            for column in islice(classes.values(), MAX_CLASSES)
            for c in self._choose_cases(runs, column)
        ]
        return Gallery(
            cases=self._case_tiles(cases) if cases else {},
            has_heat_maps=shows_heat_maps(self._context.study, self._source),
            doubtful_labels={
                name: self._doubtful_tiles(rows) for name, rows in islice(reviews, MAX_CLASSES)
            },
            selection={
                name: self._selection_tiles(selection[name])
                for name in islice(selection, MAX_CLASSES)
            },
            marks=self._mark_tiles(audit.mark_boxes()[:MAX_CLASSES]) if audit else {},
            cleaning=self._cleaning_tiles(),
            duplicates=list(zip(copies["image_id"], copies["duplicate_of"], strict=True)),
        )

    def _tile(self, row: int, title: str) -> Tile:
        pixels = to_square(self._pixels[[row]][0], TILE_SIZE)
        return Tile(pixels, title, self._prepared.used["image_id"][row])

    def _doubtful_tiles(self, review: pd.DataFrame) -> list[TileRow]:
        """Whole images, since a reader must judge the label, and the crop may hide the reason."""
        images = self._prepared.used.set_index("image_id", drop=False)
        first = review[:DOUBTFUL_LABELS]
        tiles = []
        for row, image in zip(
            first.itertuples(), images.loc[first["image_id"]].itertuples(), strict=True
        ):
            title = (
                f"{row.rank}. Labelled {LABEL_NAMES[row.label]}, score {_format_score(row.score)}"
            )
            pixels = shrink(read_listed_file(image.path, image.digest), REVIEW_TILE_SIZE)
            tiles.append([Tile(pixels, title, image.image_id)])
        return tiles

    def _selection_tiles(self, candidates: pd.DataFrame) -> list[TileRow]:
        """The two least typical images that were left out, and a range of four kept ones."""
        ranked = candidates.sort_values("similarity")
        kept = ranked[ranked["selected"]]
        evenly_spaced = np.unique(np.linspace(0, len(kept) - 1, min(4, len(kept))).astype(int))
        tiles = []
        shown = pd.concat([ranked[~ranked["selected"]][:2], kept.iloc[evenly_spaced]])
        for image in shown.itertuples():
            fate = "Kept" if image.selected else "Discarded" if image.discarded else "Not sampled"
            tiles.append([self._tile(image.Index, f"{fate}, similarity {image.similarity:.3f}")])
        return tiles

    def _cleaning_tiles(self) -> list[TileRow]:
        """Images before and after preprocessing, from different patients and sources."""
        shuffled = self._prepared.used.sample(frac=1, random_state=0).drop_duplicates("group")
        rank_in_source = shuffled.groupby("source").cumcount().sort_values(kind="stable")
        tiles = []
        for image in shuffled.loc[rank_in_source.index[:CLEANING_EXAMPLES]].itertuples():
            after = self._tile(image.Index, "After")._replace(image_id="")
            tiles.append([_outlined_tile(image, image.box, "Before"), after])
        return tiles

    def _mark_tiles(self, boxes: pd.DataFrame) -> dict[str, list[TileRow]]:
        """For each class that a mark predicts, whole images with and without that class."""
        shuffled = self._prepared.used.sample(frac=1, random_state=0)
        tiles: dict[str, list[TileRow]] = {}
        for name, *box, site in boxes.itertuples():
            labels_N = self._prepared.cohort.labels_NC[:, self._context.study.classes.index(name)]
            for label in (1, 0):
                images = shuffled[(shuffled["site"] == site) & (labels_N[shuffled.index] == label)]
                examples = images.drop_duplicates("group")[:MARK_EXAMPLES].itertuples()
                title = LABEL_NAMES[label].capitalize()
                tiles.setdefault(name, []).append([_outlined_tile(x, box, title) for x in examples])
        return tiles

    def _choose_cases(self, runs: list[Predictions], column: int) -> Iterator[Case]:
        """For each outcome, the model's most confident cases, at most one for each patient."""
        first_runs = [run for run in runs if run.run_id.is_first_repeat_and_seed]
        for outcome, (label, predicted) in OUTCOMES.items():
            cases = []
            for run in first_runs:
                has_label = run.labels_NC[:, column] == label
                matches = has_label & (run.predicted_NC[:, column] == predicted)
                rows_and_scores = zip(
                    run.rows_N[matches], run.scores_NC[matches, column], strict=True
                )
                cases += [
                    Case(column, outcome, run.run_id, row, score) for row, score in rows_and_scores
                ]
            by_group: dict[int, Case] = {}
            for case in sorted(cases, key=lambda case: case.score, reverse=predicted):
                by_group.setdefault(self._prepared.cohort.groups_N[case.row], case)
            yield from islice(by_group.values(), CASES_OF_EACH_OUTCOME)

    def _case_tiles(self, cases: list[Case]) -> dict[str, list[TileRow]]:
        heat_maps, neighbours = self._explain(cases)
        tiles: dict[str, list[TileRow]] = {}
        for case in cases:
            image = self._tile(case.row, f"{case.outcome}, score {_format_score(case.score)}")
            row = [image]
            if heat_maps:
                heat = to_image_size(
                    heat_maps[case.row][case.column], WHOLE_IMAGE, image.pixels.shape
                )
                row.append(
                    Tile(overlay(image.pixels, heat), "Heat map. It does not locate a lesion.")
                )
            if case.outcome != "Found" and case.row in neighbours:
                neighbour, similarity = neighbours[case.row]
                label = LABEL_NAMES[self._prepared.cohort.labels_NC[neighbour, case.column]]
                title = f"Nearest in training: {label}, similarity {similarity:.2f}"
                row.append(self._tile(neighbour, title))
            tiles.setdefault(self._context.study.classes[case.column], []).append(row)
        return tiles

    def _explain(
        self, cases: list[Case]
    ) -> tuple[dict[int, np.ndarray], dict[int, tuple[int, float]]]:
        """By row: each case's heat maps, and its nearest training image with their similarity."""
        cluster, source = self._context.cluster, self._source
        rows_by_run = {
            run: sorted({c.row for c in cases if c.run == run}) for run in {c.run for c in cases}
        }
        with_heat_maps = shows_heat_maps(self._context.study, source)
        if not (with_heat_maps or source.folds):
            return {}, {}
        device = cluster.device()  # This also starts Ray, which the two threads must not both do.
        with self._context.terminal.progress("Explaining cases", 1), ThreadPoolExecutor() as pool:
            heat_maps = None
            if with_heat_maps:
                jobs = [
                    (source.model_paths[run], rows, self._pixels[rows])
                    for run, rows in rows_by_run.items()
                ]
                heat_maps = pool.submit(dict, iterate_in_worker(cluster, _heat_maps, jobs, device))
            neighbours = {}
            if source.folds:
                embeddings = self._prepared.load_cache().embeddings.get(self._prepared.digests)
                to_match = [
                    (rows, source.folds[run.fold].selection.selected_N)
                    for run, rows in rows_by_run.items()
                ]
                neighbours = dict(
                    iterate_in_worker(cluster, _neighbours, embeddings, to_match, use_gpu=False)
                )
            return heat_maps.result() if heat_maps else {}, neighbours


def _format_score(score: float) -> str:
    return f"{score:.2f}" if 0.01 <= score <= 1 else f"{score:.3g}"


def _outlined_tile(image: Any, box: Sequence[float], title: str) -> Tile:
    """The whole image of a row in the table of images, with a rectangle drawn on it."""
    pixels = to_square(read_listed_file(image.path, image.digest), TILE_SIZE)
    pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    x0, y0, x1, y1 = np.rint(np.multiply(box, TILE_SIZE - 1)).astype(int).tolist()
    cv2.rectangle(pixels, (x0, y0), (x1, y1), OUTLINE_COLOUR)
    return Tile(pixels, title, image.image_id)


def _heat_maps(
    jobs: list[tuple[list[str], list[int], np.ndarray]], device: str
) -> Iterator[tuple[int, np.ndarray]]:
    for model_paths, rows, pixels_NHW in jobs:
        output = open_models(model_paths).load_predictor(device).predict(pixels_NHW, heat_maps=True)
        yield from zip(rows, output.heat_maps_NCHW, strict=True)


def _neighbours(
    embeddings: CachedArrays, jobs: list[tuple[list[int], np.ndarray]]
) -> Iterator[tuple[int, tuple[int, float]]]:
    for rows, trained_on_N in jobs:
        training_rows = np.flatnonzero(trained_on_N)
        nearest_Q1, similarities_Q1 = nearest_rows(embeddings[rows], embeddings[training_rows], 1)
        for row, nearest, similarity in zip(
            rows, nearest_Q1[:, 0], similarities_Q1[:, 0], strict=True
        ):
            yield row, (training_rows[nearest], similarity)
