"""Choosing the images that the report shows, and getting their heat maps and neighbours."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa

from cxr_ray.cluster.calls import iterate_in_worker
from cxr_ray.cluster.placement import Placement
from cxr_ray.cohort.folds import Splits
from cxr_ray.cohort.similarity import nearest_rows
from cxr_ray.imaging.heat import overlay, spread
from cxr_ray.imaging.scaling import WHOLE_IMAGE, to_square
from cxr_ray.report.gallery import SIDE, Gallery, Strip, Tile
from cxr_ray.stages.batches import pixels_column
from cxr_ray.stages.context import Context
from cxr_ray.stages.finished.scoring import Request, Scorer, heat_maps
from cxr_ray.stages.preparing.stage import Prepared
from cxr_ray.stages.preparing.workers import read_listed
from cxr_ray.stages.training.stage import Trained
from cxr_ray.study.store import Rows, Shelf

MOST_CLASSES = 20  # with pictures, which keeps the page well under 15 MB
CASES_OF_A_KIND, CLEANING_EXAMPLES, MOST_DUPLICATES = 2, 6, 200
# The label, and whether the model called it. The most confident of each kind are shown.
KINDS = {"Found": (1, True), "Missed": (1, False), "False alarm": (0, True)}
BOX_COLOUR = (0, 200, 255)


class Case(NamedTuple):
    column: int
    kind: str
    run: int
    row: int
    score: float


def gallery(
    context: Context,
    prepared: Prepared,
    splits: Splits,
    trained: Trained,
    classes: dict[str, int],
    selection: dict[str, pd.DataFrame],
) -> Gallery:
    pixels = prepared.stock.pixels.get(prepared.digests)
    copies = prepared.images.dropna(subset="duplicate_of")[:MOST_DUPLICATES]
    classes = dict(list(classes.items())[:MOST_CLASSES])
    return Gallery(
        cases=_case_strips(context, prepared, splits, trained, classes, pixels),
        selection={
            name: _selection_strips(prepared, rows, pixels)
            for name, rows in list(selection.items())[:MOST_CLASSES]
        },
        cleaning=_cleaning_strips(prepared, pixels),
        duplicates=list(zip(copies["image_id"], copies["duplicate_of"], strict=True)),
    )


def _tile(prepared: Prepared, pixels: Rows, row: int, title: str) -> Tile:
    return Tile(to_square(pixels[row : row + 1][0], SIDE), title, prepared.used["image_id"][row])


def _selection_strips(prepared: Prepared, rows: pd.DataFrame, pixels: Rows) -> list[Strip]:
    """The least typical of those left out, and kept ones from all over the range."""
    ranked = rows.sort_values("similarity")
    kept = ranked[ranked["selected"]]
    spaced = np.unique(np.linspace(0, len(kept) - 1, min(4, len(kept))).astype(int))
    shown = pd.concat([ranked[~ranked["selected"]][:2], kept.iloc[spaced]])
    fates = np.select([shown["selected"], shown["discarded"]], ["Kept", "Discarded"], "Not drawn")
    return [
        [_tile(prepared, pixels, row, f"{fate}, {similarity:.3f}")]
        for row, similarity, fate in zip(shown.index, shown["similarity"], fates, strict=True)
    ]


def _cleaning_strips(prepared: Prepared, pixels: Rows) -> list[Strip]:
    """From each source in turn, and each of another patient."""
    shuffled = prepared.used.sample(frac=1, random_state=0).drop_duplicates("group")
    turns = shuffled.groupby("source").cumcount().sort_values(kind="stable")
    strips = []
    for image in shuffled.loc[turns.index[:CLEANING_EXAMPLES]].itertuples():
        before = to_square(read_listed(image.path, image.digest, image.inverted), SIDE)
        before = cv2.cvtColor(before, cv2.COLOR_GRAY2BGR)
        x0, y0, x1, y1 = np.rint(image.box * (SIDE - 1)).astype(int).tolist()
        cv2.rectangle(before, (x0, y0), (x1, y1), BOX_COLOUR)
        after = _tile(prepared, pixels, image.Index, "After")
        strips.append([Tile(before, "Before", after.image_id), after._replace(image_id="")])
    return strips


def _choose(prepared: Prepared, trained: Trained, columns: list[int]) -> list[Case]:
    first = {n: run for n, run in enumerate(trained.predictions) if run.run.is_first}
    runs_N = np.repeat(list(first), [len(run.rows_N) for run in first.values()])
    rows_N, labels_NC, scores_NC, called_NC = (
        np.concatenate(arrays) for arrays in list(zip(*first.values(), strict=True))[1:]
    )
    cases = []
    for column in columns:
        for kind, (label, called) in KINDS.items():
            fit = np.flatnonzero((labels_NC[:, column] == label) & (called_NC[:, column] == called))
            fit = fit[np.argsort(scores_NC[fit, column] * (-1 if called else 1), kind="stable")]
            fit = fit[~pd.Series(prepared.cohort.groups_N[rows_N[fit]]).duplicated().to_numpy()]
            cases += [
                Case(column, kind, runs_N[n], rows_N[n], scores_NC[n, column])
                for n in fit[:CASES_OF_A_KIND]
            ]
    return cases


def _case_strips(
    context: Context,
    prepared: Prepared,
    splits: Splits,
    trained: Trained,
    classes: dict[str, int],
    pixels: Rows,
) -> dict[str, list[Strip]]:
    if not (cases := _choose(prepared, trained, list(classes.values()))):
        return {}
    to_explain, to_match = [], []
    for run in sorted({case.run for case in cases}):
        rows = sorted({case.row for case in cases if case.run == run})
        batch = pa.table({"row": rows, "pixels": pixels_column(list(pixels[np.array(rows)]))})
        to_explain.append((Request(trained.models[run], heat=True), batch))
        if (selected_N := splits.selected_FN[trained.predictions[run].run.fold]).any():
            to_match.append((np.array(rows), np.flatnonzero(selected_N)))

    context.cluster.nodes()  # before the threads, which must not both start Ray
    with (
        context.terminal.bar("Explaining cases", len(to_explain)) as bar,
        ThreadPoolExecutor() as pool,
    ):
        arguments = (prepared.stock.embeddings, prepared.digests, to_match)
        matching = (
            iterate_in_worker(context.cluster, _neighbours, *arguments, use_gpu=False)
            if to_match
            else ()
        )
        matched = pool.submit(dict, matching)
        heat: dict[int, list[float]] = {}
        for done in iterate_in_worker(
            context.cluster, _explain, to_explain, context.cluster.place(1)
        ):
            heat |= {row["row"]: row["heat"] for row in done.to_pylist()}
            bar.advance(1)
        neighbours: dict[int, tuple[int, float]] = matched.result()

    strips: dict[str, list[Strip]] = {}
    for case in cases:
        name = context.study.classes[case.column]
        film = _tile(prepared, pixels, case.row, f"{case.kind}, {case.score:.2f}")
        heat_HW = heat_maps(heat[case.row], len(context.study.classes))[case.column]
        strip = [
            film,
            Tile(overlay(film.pixels, spread(heat_HW, WHOLE_IMAGE, (SIDE, SIDE))), "Grad-CAM"),
        ]
        if case.kind != "Found" and case.row in neighbours:
            row, similarity = neighbours[case.row]
            label = ("unknown", "negative", "positive")[
                prepared.cohort.labels_NC[row, case.column] + 1
            ]
            strip.append(_tile(prepared, pixels, row, f"Nearest: {label}, {similarity:.2f}"))
        strips.setdefault(name, []).append(strip)
    return strips


def _explain(batches: list[tuple[Request, pa.Table]], placement: Placement) -> Iterator[pa.Table]:
    for request, batch in batches:
        yield Scorer(request, placement)(batch)


def _neighbours(
    embeddings: Shelf, digests: list[str], pairs: list[tuple[np.ndarray, np.ndarray]]
) -> Iterator[tuple[int, tuple[int, float]]]:
    """For each row, the nearest of those that its model was trained on."""
    stored = embeddings.get(digests)
    for rows, trained_on in pairs:
        nearest, similarities = nearest_rows(stored[rows], stored[trained_on], 1)
        for row, other, similarity in zip(
            rows, trained_on[nearest[:, 0]], similarities[:, 0], strict=True
        ):
            yield int(row), (int(other), float(similarity))
