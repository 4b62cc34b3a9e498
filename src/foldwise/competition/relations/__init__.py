"""The side tables under `[tables]`: their settings, their parsing into the store, their keys and their cut-offs."""
