"""Looking into a fitted model from Python: its fits, their rows, importances and SHAP values."""
