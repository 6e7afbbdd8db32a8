"""`cxr-ray tune`. `search.py` runs up to two rounds: linear probes, then fine-tuning."""
