description: Trained on NIH and tested on CheXpert, for the seven findings that both have.
sources:
  nih: {path: ../data/nih}
  chexpert: {path: ../data/chexpert}
task:
  classes: [Atelectasis, Cardiomegaly, Effusion, Pneumonia, Pneumothorax, Consolidation, Edema]
split: {kind: source, test: [chexpert]}
