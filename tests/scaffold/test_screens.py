import numpy as np
import pytest
from validation_helpers import create_competition
from wide_tables import simulate_number_columns

from foldwise.scaffold import screens
from foldwise.scaffold.leaking_columns import find_leaking_columns
from foldwise.scaffold.split_candidates import list_feature_candidates
from foldwise.scaffold.split_evidence import SplitEvidence
from foldwise.scaffold.time_screen import screen_time_candidates
from foldwise.scaffold.validation import choose_validation

ROWS = np.arange(400)
IS_TEST = ROWS >= 300
NOISE = np.random.default_rng(1).normal(size=400)
WALK = np.cumsum(np.random.default_rng(2).normal(size=400))
ENTITIES = np.random.default_rng(3).permutation(80)[ROWS // 5] + 100
GAPPED_TIMES = np.concatenate([ROWS[ROWS // 10 % 4 != 1], ROWS[ROWS // 10 % 4 == 1]])

# The column `c`, the target, whether there is a test file, and the expected scheme and leaks.
CASES = {
    "noise": (NOISE, NOISE[::-1], True, "kfold", []),
    "counter": (ROWS, WALK, True, "time", []),
    "counter without test": (ROWS, WALK, False, "time", []),
    "later values": (ROWS * 0.37, NOISE, True, "time", []),
    "earlier values": (ROWS * -0.37, NOISE, True, "time", []),
    "dates": (20200101 + ROWS // 20, NOISE, True, "time", []),
    "gaps": (GAPPED_TIMES * 0.5, WALK[GAPPED_TIMES], True, "group", []),
    "new entities": (ENTITIES, NOISE, True, "group", []),
    "entities without test": (ENTITIES, np.random.default_rng(4).normal(size=200)[ENTITIES], False, "group", []),
    "missing in test": (np.where(IS_TEST, np.nan, NOISE), NOISE, True, "kfold", ["c"]),
    "constant in test": (np.where(IS_TEST, 0, NOISE), NOISE, True, "kfold", ["c"]),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("case", CASES)
def test_screens_do_not_change_the_validation_or_the_leaks(tmp_path, monkeypatch, case):
    values, target, has_test, expected_scheme, expected_leaks = CASES[case]
    frame = simulate_number_columns(400, copy_count=3).assign(c=values, y=target)
    competition = create_competition(tmp_path, frame[:300], frame[300:] if has_test else None)
    results = []
    for min_column_count in (1, 1_000):
        monkeypatch.setattr(screens, "MIN_SCREENED_COLUMN_COUNT", min_column_count)
        results.append((choose_validation(competition, {}), find_leaking_columns(competition)))
    assert results[0] == results[1]
    (settings, _), leaks = results[0]
    assert (settings["scheme"], list(leaks)) == (expected_scheme, expected_leaks)


def test_time_screen_rules_out_nearly_all_noise(tmp_path):
    frame = simulate_number_columns(400, copy_count=15).filter(regex="normal|gappy|count|sparse|genotype|flat|rounded")
    competition = create_competition(tmp_path, frame[:300].assign(y=NOISE[:300]), frame[300:].assign(y=0))
    assert len(screen_time_candidates(SplitEvidence(competition), list_feature_candidates(competition))) < 20
