sources: {ward: {kind: table, path: ../format1/labels.csv}}
network: {architecture: tiny, weights: ../format1/run/models/repeat0-fold0-seed0.safetensors}
split: {folds: 2}
train: {size: 32, batch_size: 8, precision: float32}
report: {images: false}
store: store
