"""Pretrained weights: finding them, keying them and downloading them."""
