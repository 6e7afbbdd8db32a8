# The folder needs files/ and the three tables mimic-cxr-2.0.0-chexpert, -metadata and -split.
description: MIMIC-CXR's 13 findings, on its official split.
sources:
  mimic: {path: ../data/mimic, blank: negative, uncertain: unknown}
split: {kind: given}
