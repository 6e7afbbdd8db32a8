"""Networks, training and prediction, with nothing but PyTorch, torchvision and timm."""
