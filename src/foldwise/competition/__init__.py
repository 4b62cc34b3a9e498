"""The competition: its files, target, folds and metric."""
