import numpy as np
import pytest
from validation_helpers import create_competition, simulate_noise

from foldwise.scaffold.leaking_columns import find_leaking_columns

SORTED_LABELS = np.repeat([0, 1, 2], [100, 60, 40])
SHUFFLED_LABELS = np.random.default_rng(0).permutation(SORTED_LABELS)


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        (np.arange(200), SORTED_LABELS, ["a"]),
        (np.sqrt(np.arange(200)).round(3), SORTED_LABELS, ["a"]),
        (np.argsort(np.argsort(SHUFFLED_LABELS, kind="stable")), SHUFFLED_LABELS, ["a"]),
        (np.arange(200), SHUFFLED_LABELS, []),
    ],
)
def test_column_that_follows_the_order_of_a_sorted_file_leaks(tmp_path, values, labels, expected):
    competition = create_competition(tmp_path, simulate_noise(200).assign(a=values, y=labels), metric="logloss")
    assert list(find_leaking_columns(competition)) == expected


def test_cause_that_sorts_the_file_is_kept_if_test_values_are_alike(tmp_path):
    frame = simulate_noise(300)
    frame["y"] = (frame["x0"] > 0).astype(int)
    assert not find_leaking_columns(create_competition(tmp_path, frame[:200].sort_values("x0"), frame[200:]))


@pytest.mark.parametrize(("test_values", "expected"), [(np.nan, ["a"]), (0, ["a"]), (-1, ["a"]), ([0, 1] * 25, [])])
def test_decisive_column_leaks_if_test_lacks_its_values(tmp_path, test_values, expected):
    train = simulate_noise(200).assign(a=SHUFFLED_LABELS, b=np.arange(200) % 2, y=SHUFFLED_LABELS)
    test = simulate_noise(50, seed=1).assign(a=test_values, b=0)
    assert list(find_leaking_columns(create_competition(tmp_path, train, test, metric="logloss"))) == expected
