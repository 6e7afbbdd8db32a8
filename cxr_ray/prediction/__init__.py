"""Finished models on new files: `cxr-ray predict` and `cxr_ray.load_model`."""
