"""Aggregating the rows of side tables for each row of the main table."""
