"""Groups, splits and selection: arrays in, indices out."""
