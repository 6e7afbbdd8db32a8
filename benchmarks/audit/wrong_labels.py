"""How many flipped labels label_review.csv puts at its top, beside cleanlab's rankings.

    pip install cleanlab
    python -m benchmarks.audit.wrong_labels DATA/nih runs/wrong-labels

Each of ten draws flips 6% of the labels for effusion, and becomes a class of one study with the
recipe `probe`. cleanlab gets the same out-of-fold scores, and then those of its usual model, a
logistic regression on the pooled embeddings.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import scale

import cxr_ray
from benchmarks.speed.nih import Nih
from cxr_ray.catalog.findings import NIH_FINDINGS
from cxr_ray.storage.array_cache import ArrayCache
from cxr_ray.storage.folder import Folder

DRAWS = 10
FLIPPED_SHARE = 0.06
CLEANLAB_METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")


def main(folder: Path, out: Path) -> None:
    nih = Nih.read(folder)
    paths = list(map(str, nih.paths_N))
    truth = pd.Series(nih.labels_NC[:, NIH_FINDINGS.index("Effusion")].astype(int), paths)
    count = round(FLIPPED_SHARE * len(truth))
    flipped = {f"Draw {n}": truth.sample(count, random_state=n).index for n in range(DRAWS)}
    table = pd.DataFrame({name: truth ^ truth.index.isin(x) for name, x in flipped.items()}).astype(
        int
    )
    out.mkdir(parents=True, exist_ok=True)
    table.assign(patient=nih.patients_N).to_csv(out / "labels.csv", index_label="path")
    study = {
        "sources": {"nih": {"kind": "table", "path": str(out / "labels.csv")}},
        "train": {"recipe": "probe"},
        "audit": {"enabled": False},
        "store": str(out / "store"),
    }
    run = cxr_ray.run(study, out / "run", quiet=True).folder
    images = pd.read_parquet(run / "images.parquet").query("excluded.isna()").set_index("image_id")
    review = pd.read_csv(run / "label_review.csv")
    predictions = pd.read_parquet(run / "predictions.parquet").set_index(["class", "image_id"])
    embeddings = ArrayCache(Folder(str(next(out.glob("store/embeddings-*")))))
    embeddings_ND = scale(embeddings.get(list(images["digest"]))[:])

    rows = []
    for name, flipped_paths in flipped.items():
        own = predictions.loc[name].loc[images.index]
        labels_N = own["label"].to_numpy(int)
        rankings = {"label_review.csv": review.loc[review["class"] == name, "image_id"]}
        probabilities = {
            "our scores": np.column_stack([1 - own["score"], own["score"]]),
            "logistic regression": cross_val_predict(
                LogisticRegression(C=0.003, max_iter=500),
                embeddings_ND,
                labels_N,
                groups=images["group"],
                cv=GroupKFold(5),
                method="predict_proba",
            ),
        }
        for model, probabilities_N2 in probabilities.items():
            for method in CLEANLAB_METHODS:
                quality_N = get_label_quality_scores(labels_N, probabilities_N2, method=method)
                rankings[f"cleanlab, {method}, {model}"] = images.index[np.argsort(quality_N)]
        top_paths = {x: images["path"][list(ranking[:count])] for x, ranking in rankings.items()}
        rows.append({x: top.isin(flipped_paths).mean() for x, top in top_paths.items()})
    print(f"The share of the {count} flips that is in the top {count} places:")
    print(pd.DataFrame(rows).agg(["mean", "std"]).T.round(3).to_string())


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
