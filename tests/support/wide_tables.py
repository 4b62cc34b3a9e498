"""Simulated wide tables whose columns cover the cases that block code must treat as the code for one column does."""

import numpy as np
import pandas as pd


def simulate_number_columns(row_count, copy_count=1, seed=0):
    """Return `copy_count` columns of each of many numeric distributions."""
    rng, columns = np.random.default_rng(seed), {}
    for copy in range(copy_count):
        normal, is_rare = rng.normal(size=row_count), rng.random(row_count) < 0.1
        kinds = {
            "normal": normal.round(4),
            "rounded": rng.normal(size=row_count).round(1),
            "gappy": np.where(is_rare, np.nan, rng.normal(size=row_count)),
            "count": rng.poisson(rng.uniform(0.1, 40), row_count),
            "genotype": np.where(is_rare, np.nan, rng.integers(0, 3, row_count)),
            "sparse": np.where(is_rare, rng.exponential(size=row_count).round(2), 0),
            "flat": np.full(row_count, 7.5),
            "infinite": np.where(is_rare, np.inf * np.sign(normal), rng.normal(size=row_count)),
            "huge": np.where(rng.random(row_count) < rng.uniform(0.2, 0.8), 1e35 * normal, normal),
            "close": 1e9 + rng.random(row_count),
            "empty": np.full(row_count, np.nan),
        }
        columns |= {f"{kind}{copy}": values for kind, values in kinds.items()}
    return pd.DataFrame(columns)
