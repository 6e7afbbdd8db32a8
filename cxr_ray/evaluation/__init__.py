"""Metrics, intervals and the audit. They need only the predictions and the table of images.

Array names end in their axes: N images, C classes, R runs, G groups and D bootstrap samples.
"""
