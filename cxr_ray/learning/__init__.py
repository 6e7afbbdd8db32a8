"""Networks, augmentation, recipes and the one training loop. Needs only PyTorch."""
