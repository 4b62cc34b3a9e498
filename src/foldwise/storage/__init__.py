"""Content keys, atomic file writes, and columnar storage."""
