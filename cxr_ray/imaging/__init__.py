"""Radiographs as arrays: bytes in, pixels out."""
