description: ''
sources:
  ward:
    kind: table
    path: /data/example/format1/labels.csv
    partial: false
    rules_out: []
    finding_columns: []
    columns: {}
    no_patient_ids: false
    filter: []
    relabel: {}
task:
  kind: multilabel
  classes:
  - Cardiomegaly
  - Effusion
  - Mass
  - Pneumothorax
  several_findings: keep
  balance: false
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
  centroids: 1
  prototype: centroid
  similarity: cosine
split:
  kind: folds
  test: []
  folds: 2
  repeats: 1
  val: 0.125
  seed: 0
  protocol: patient
  searched: []
train:
  recipe: fast
  size: 32
  epochs: 3
  learning_rate: 0.0005
  batch_size: 8
  frozen_stages: 0
  grow_from: 0.6
  class_weights: false
  class_constants: {}
  source_weights: false
  seeds: 1
  precision: float32
audit:
  enabled: true
report:
  images: false
resources:
  device: auto
  workers: 1
  compile: false
  wait_minutes: 30.0
store: /data/example/format4/store
provenance:
  commit: 2235d3467aae8c3c569a9ce06ba5fa6ef22e7425-dirty
  versions:
    cxr-ray: 0.5.0
    ray: 2.61.0
    torch: 2.14.1
    torchvision: 0.29.1
    faiss-gpu: 1.15.1
    opencv-python-headless: 5.1.0.95
    numpy: 2.4.6
    pyarrow: 27.0.0
