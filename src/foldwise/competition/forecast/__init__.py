"""Forecasting competitions: series, periods, origins, and rolling-origin validation."""
