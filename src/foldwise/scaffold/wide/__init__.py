"""Forecasts whose training file has a row for each series and a column for each period."""
