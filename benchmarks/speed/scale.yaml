description: Drawn phantoms under NIH's label table, with a tiny network. Only the times mean anything.
sources:
  nih: {path: ../../data/phantoms}
network: {architecture: tiny, weights: random}
select: {method: varpedis}
split: {folds: 5, repeats: 10}
train: {size: 32, epochs: 1, learning_rate: 0.01}
