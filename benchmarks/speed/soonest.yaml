description: The plain baseline's AUROC, as soon as possible.
sources:
  nih: {path: ../../data/nih, partial: true}
network: {architecture: mobilenetv4_conv_small.e2400_r224_in1k}
split: {folds: 3}
train: {recipe: probe, size: 160}
audit: {enabled: false}
report: {images: false}
