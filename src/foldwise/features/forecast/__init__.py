"""Forecast features, which are computed on demand from the history that each row's origin knew."""
