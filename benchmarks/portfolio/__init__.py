"""Learning `auto`'s portfolio: `record` stores runs on many tables, `compare` lists them, `learn` selects from them."""
