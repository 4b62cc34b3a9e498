"""Inferring `[tables]` from the names, the uniqueness and the overlap of the values of the files beside train."""
