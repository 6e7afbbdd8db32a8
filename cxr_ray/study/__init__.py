"""A study: its settings, its file, and the run folder that takes its results."""
