"""Readers for table files: archives, delimited text, JSON Lines, Parquet and workbooks."""
