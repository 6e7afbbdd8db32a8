description: The plain baseline's AUROC, as soon as possible.
sources:
  nih: {path: ../../data/nih, partial: true}
split: {folds: 3}
train: {size: 128, epochs: 3}
audit: {enabled: false}
report: {images: false}
