"""Hypothesis settings and strategies that several test modules share."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

# Every run draws the same examples. The seed is derived from each test's source.
deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=60)

random_generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
