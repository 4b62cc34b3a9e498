"""Tokenizing text and counting its n-grams."""
