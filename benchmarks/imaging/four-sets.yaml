# cxr-ray prepare benchmarks/imaging/four-sets.yaml --out runs/four-sets
sources:
  nih: {path: ../../data/nih, partial: true}
  cohen: {path: ../../data/cohen, partial: true}
  hannover: {path: ../../data/hannover}
  kermany: {path: ../../data/kermany}
prepare: {embed: whole}
