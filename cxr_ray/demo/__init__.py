"""Drawn chest phantoms, and the study that runs on them."""
