"""A network after RealMLP (Holzmüller et al., 2024). Only `learner` can be imported without importing numba."""
