description: ''
sources:
  ward:
    kind: table
    path: /data/example/labels.csv
    partial: false
    rules_out: []
    finding_columns: []
task:
  kind: multilabel
  classes:
  - Cardiomegaly
  - Effusion
  - Mass
  - Pneumothorax
  several_findings: keep
prepare:
  size: 32
  precision: auto
  crop: lungs
  remove_markers: false
  normalise: false
  clahe: false
  embed: prepared
  duplicates: similar
network:
  architecture: tiny
  weights: random
select:
  method: all
  threshold: 0.7
  buckets: 5
  min_bucket: 200
  per_bucket: 200
  keep_all_up_to: 500
split:
  kind: folds
  folds: 2
  repeats: 1
  val: 0.125
  seed: 0
  protocol: patient
train:
  recipe: fast
  size: 32
  epochs: 2
  learning_rate: 0.0005
  batch_size: 8
  seeds: 1
  precision: float32
audit:
  enabled: false
store: /data/example/store
provenance:
  commit: fb3584504a7629a77b9d0764f01f13a7c2acbf0e
  versions:
    cxr-ray: 0.1.0
    ray: 2.61.0
    torch: 2.14.1
    torchvision: 0.29.1
    faiss-gpu: 1.15.1
    opencv-python-headless: 5.1.0.95
    numpy: 2.4.6
    pyarrow: 27.0.0
