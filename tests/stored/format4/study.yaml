sources: {ward: {kind: table, path: ../format1/labels.csv}}
network: {architecture: tiny, weights: random}
split: {folds: 2}
train: {size: 32, epochs: 3, batch_size: 8, precision: float32}
report: {images: false}
store: store
