"""Submission files: formatting, writing, logging, scoring and uploading them."""
