# cxr-ray prepare benchmarks/four-sets.yaml --out runs/four-sets
sources:
  nih: {path: ../data/nih, partial: true}
  cohen: {path: ../data/cohen, partial: true}
  hannover: {path: ../data/hannover}
  kermany: {path: ../data/kermany}
prepare: {embed: whole}
