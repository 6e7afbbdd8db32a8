# An image's score is the mean over its fold's seeds, as `predict` would give it.
description: A better AUROC than the plain baseline's, in less than half its time.
sources:
  nih: {path: ../../data/nih, partial: true}
split: {folds: 3}
train: {size: 160, epochs: 4, seeds: 2}
audit: {enabled: false}
report: {images: false}
