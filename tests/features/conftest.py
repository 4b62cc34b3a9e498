import numpy as np
import pytest
from helpers import simulate_table


@pytest.fixture
def frame():
    """The 300 training and 100 test rows of a simulated table, with a long-tailed category `shop`."""
    shop_numbers = np.random.default_rng(0).zipf(1.5, 400) % 90
    return simulate_table().assign(shop=[f"s{number}" for number in shop_numbers])


@pytest.fixture
def build_dataset(project, frame):
    """A function from steps to their first-fold dataset, on a competition over `frame`."""
    return project.write_competition(frame).build_dataset
