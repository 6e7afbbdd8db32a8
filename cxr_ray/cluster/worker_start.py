"""Each worker process of a private Ray imports this module before it does any work."""

import gc

# Importing PyTorch and Ray makes a million objects that all stay. With Python's default threshold,
# the garbage collector goes through them again and again, for a seventh of a worker's start.
gc.set_threshold(100_000)
