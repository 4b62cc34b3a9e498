"""Searches for feature interactions and for hyperparameters. Each writes its results as ordinary files."""
