"""The stages of a study. `runner.py` explains how to declare one; `pipeline.py` orders them."""
