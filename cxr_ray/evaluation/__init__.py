"""Metrics and their intervals, from a table of predictions."""
