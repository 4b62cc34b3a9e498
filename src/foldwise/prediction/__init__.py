"""Predictions for new rows: `predict` and `serve`."""
