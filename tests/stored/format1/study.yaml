sources: {ward: {kind: table, path: labels.csv}}
network: {architecture: tiny, weights: random}
split: {folds: 2}
train: {size: 32, epochs: 2, batch_size: 8, precision: float32}
store: store
