description: A better AUROC than the plain baseline's, in less than its time.
sources:
  nih: {path: ../data/nih, partial: true}
split: {folds: 3}
train: {size: 160, epochs: 5}
audit: {enabled: false}
report: {images: false}
