"""Distances between rows, in a metric that is learned from the target."""
