description: A better AUROC than the plain baseline's, in less than half its time.
sources:
  nih: {path: ../../data/nih, partial: true}
split: {folds: 3}
train: {size: 160}
audit: {enabled: false}
report: {images: false}
