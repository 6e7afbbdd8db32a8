"""FAISS on the GPU against FAISS on the CPU. These need a GPU and the faiss-gpu package."""

import numpy as np
import pytest

from cxr_ray.cohort import faiss_device, prototypes
from cxr_ray.study.settings import SelectSettings

faiss = pytest.importorskip("faiss")
pytestmark = pytest.mark.skipif(not faiss.get_num_gpus(), reason="needs FAISS with a GPU")
RNG = np.random.default_rng(0)
CLUSTERED_ND = np.float32(RNG.normal(size=(4, 64)).repeat(500, 0) + RNG.normal(0, 0.1, (2000, 64)))


@pytest.mark.parametrize("prototype", ["centroid", "densest"])
def test_prototypes_are_those_of_the_cpu(prototype, monkeypatch):
    settings = SelectSettings(centroids=2, prototype=prototype)
    on_gpu = prototypes.find_prototypes(CLUSTERED_ND, settings, np.random.default_rng(0))
    monkeypatch.setattr(faiss_device, "gpu_resources", lambda: None)
    on_cpu = prototypes.find_prototypes(CLUSTERED_ND, settings, np.random.default_rng(0))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)
