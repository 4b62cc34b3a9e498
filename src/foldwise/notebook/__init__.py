"""Converting a notebook's frames, functions and estimators into workspace files, and results into frames."""
