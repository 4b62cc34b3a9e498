"""Bundles: a fitted model or ensemble that predicts without its workspace."""
