"""The numba kernels of the built-in learners."""
