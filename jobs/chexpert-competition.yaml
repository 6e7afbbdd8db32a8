# The folder needs train.csv and valid.csv. Without test_labels.csv, valid.csv is the test set.
description: CheXpert's five competition findings, on its official split.
sources:
  chexpert: {path: ../data/chexpert, blank: negative, uncertain: unknown}
task:
  classes: [Atelectasis, Cardiomegaly, Consolidation, Edema, Effusion]
split: {kind: given}
