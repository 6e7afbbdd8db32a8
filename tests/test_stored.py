"""Run folders as released versions wrote them. They are never edited or made again."""

import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, stamps

import cxr_ray
from cxr_ray.stages.survey import survey
from cxr_ray.study.file import load_study
from cxr_ray.study.folder import RunFolder, fits_recipe_to_size
from cxr_ray.study.storage import FORMAT_VERSION, Folder

pytestmark = pytest.mark.usefixtures("one_ray")


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_a_folder_predicts_the_same_and_keeps_its_models(version, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored", tmp_path / "stored")
    study, run = (stored / f"format{version}" / name for name in ("study.yaml", "run"))
    predictions = pd.read_parquet(run / "predictions.parquet")
    scores = predictions.query("fold == 1").pivot(index="image_id", columns="class")["score"]
    fold = cxr_ray.load_model(run / "models/repeat0-fold1-seed0.safetensors")
    found = fold.predict([stored / "format1" / name.removeprefix("ward/") for name in scores.index])
    np.testing.assert_allclose(found[list(scores)], scores, atol=1e-5)
    assert not cxr_ray.compare([run, run], quiet=True)["difference"].any()

    # Its own study.yaml means the same recipe in any folder, and asks for no change in this one.
    before, own = stamps(run), load_study(run / "study.yaml")
    RunFolder(Folder(str(run)), update=False).adopt(own)
    assert stamps(run) == before
    assert own.train == survey(load_study(study), by_size=fits_recipe_to_size(run)).study.train

    models = stamps(run / "models")
    for update in (True, False):  # the folder has moved
        cxr_ray.run(study, run, update=update)
    assert stamps(run / "models") == models
    pd.testing.assert_frame_equal(pd.read_parquet(run / "predictions.parquet"), predictions)
