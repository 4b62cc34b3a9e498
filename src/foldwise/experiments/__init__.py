"""Experiment tracking: ranking, comparing, describing, restoring, cleaning and submitting runs."""
