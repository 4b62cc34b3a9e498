import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table
from validation_helpers import create_competition, simulate_noise

from foldwise import FoldwiseError
from foldwise.competition.periods import parse_periods
from foldwise.storage.columns import to_index_array

ORIGINALS = simulate_noise(150).assign(y=np.arange(150) % 2)
SOURCE_ROWS = np.random.default_rng(0).permutation(300) % 150
COPIES = ORIGINALS.iloc[SOURCE_ROWS].assign(id=np.arange(300))
NEW_ROWS = simulate_noise(100, seed=1).assign(id=np.arange(300, 400))
SCHEMES = [{}, {"scheme": "kfold"}, {"scheme": "holdout"}, {"scheme": "every_nth", "n": 3}]


def count_shared_units(folds, unit_ids):
    """Return how many units are on both sides of the first split, or of any split that derives from the folds."""
    split = folds.splits[0]
    splits = [split, folds.create_inner_split(split), *folds.create_oof_splits()]
    pairs = [(item.train_rows, item.valid_rows) for item in splits] + [*folds.iter_cross_fit_splits(split.train_rows)]
    assert all(len(valid) for _, valid in pairs)
    return sum(len(set(unit_ids[train]) & set(unit_ids[valid])) for train, valid in pairs)


@pytest.mark.parametrize("validation", SCHEMES)
@pytest.mark.parametrize("test", [NEW_ROWS, None])
def test_copies_are_never_on_both_sides_of_a_split(tmp_path, validation, test):
    folds = create_competition(tmp_path, COPIES, test, id="id", metric="auc", validation=validation).folds
    assert count_shared_units(folds, SOURCE_ROWS) == 0


@pytest.mark.parametrize("ids", [np.arange(300) * 7 % 300, [f"row{index}" for index in range(300)]])
def test_copies_that_differ_in_an_undeclared_id_share_a_fold(tmp_path, ids):
    assert count_shared_units(create_competition(tmp_path, COPIES.assign(id=ids)).folds, SOURCE_ROWS) == 0


def test_new_rows_get_the_history_of_test_rows_under_a_reversed_split_date(project):
    frame = (
        simulate_table().drop(columns="when").assign(year=2040 - np.arange(400) // 12, month=12 - np.arange(400) % 12)
    )
    validation = {"scheme": "time", "column": "year", "subperiods": ["month"], "reverse": True}
    project.write_competition(frame, validation=validation).write_recipe("past", {"use": "past_rate"})
    project.write_model("m", "logistic", features="past")
    expected = project.read_submission("m")["y"].astype(float)
    assert np.allclose(project.predict("m", project.root / "competition/test.csv")["y"], expected, atol=1e-5)


def test_folds_of_copies_stay_stratified_and_use_every_row(tmp_path):
    for split in create_competition(tmp_path, COPIES, NEW_ROWS, metric="auc").folds.splits:
        assert (len(split.train_rows), COPIES["y"].iloc[split.valid_rows].sum()) == (240, 30)


def test_copies_are_split_if_test_rows_repeat_train_as_often(tmp_path):
    folds = create_competition(tmp_path, COPIES, COPIES[:100], id="id").folds
    assert count_shared_units(folds, SOURCE_ROWS) > 50


@pytest.mark.parametrize("has_test", [True, False])
def test_natural_repeats_of_few_levels_are_not_copies(tmp_path, has_test):
    frame = simulate_noise(600, 3).round()
    competition = create_competition(tmp_path, frame[:400], frame[400:] if has_test else None)
    assert competition.folds.splitter.copy_ids is None


def test_folds_key_changes_only_if_copies_leak(tmp_path):
    def compute_folds_key(test, **settings):
        return create_competition(tmp_path, COPIES, test, id="id", **settings).folds_key

    assert compute_folds_key(COPIES[:100]) == compute_folds_key(COPIES[100:]) != compute_folds_key(NEW_ROWS)


@pytest.mark.parametrize("is_quick", [False, True])
@pytest.mark.parametrize("extra", [ORIGINALS, ORIGINALS.assign(x1=np.nan)])
def test_extra_copies_of_held_out_rows_are_not_trained_on(tmp_path, extra, is_quick):
    competition = create_competition(tmp_path, ORIGINALS, NEW_ROWS, extra)
    competition.is_quick = is_quick
    split = competition.folds.splits[0]
    extra_rows = to_index_array(split.train_rows)[120:] - 150
    assert sorted([*extra_rows, *split.valid_rows]) == list(range(150))
    assert count_shared_units(competition.folds, np.arange(300) % 150) == 0


def test_copies_in_different_groups_are_not_trained_on(tmp_path):
    train, validation = COPIES.assign(site=np.arange(300) % 20), {"scheme": "group", "column": "site"}
    folds = create_competition(tmp_path, train, NEW_ROWS, id="id", validation=validation).folds
    assert count_shared_units(folds, SOURCE_ROWS) == 0


@pytest.mark.parametrize(
    "validation",
    [*SCHEMES, {"scheme": "group", "column": "site"}, {"scheme": "time", "column": "day", "window": 70}],
)
def test_queries_are_never_on_both_sides_of_a_split(tmp_path, validation):
    queries = np.arange(400) // 8
    train = simulate_noise(400).assign(q=queries, site=np.arange(400) // 12, day=np.arange(400))
    folds = create_competition(tmp_path, train, query="q", validation=validation).folds
    split = folds.splits[0]
    assert set(np.bincount(queries[split.valid_rows])) <= {0, 8}
    assert set(np.bincount(queries[folds.create_inner_split(split).valid_rows])) <= {0, 8}
    assert count_shared_units(folds, queries) == 0


def test_predefined_folds_that_split_a_query_raise(tmp_path):
    train = simulate_noise(40).assign(q=np.arange(40) // 4, fold=np.arange(40) % 2)
    competition = create_competition(tmp_path, train, query="q", validation={"scheme": "file", "column": "fold"})
    with pytest.raises(FoldwiseError, match="fold puts data row 2 in another fold"):
        competition.folds  # noqa: B018


def test_rows_without_a_time_and_later_extra_rows_train_only_the_refit(tmp_path):
    train = simulate_noise(100).assign(day=np.where(np.arange(100) == 5, np.nan, np.arange(100)))
    extra = simulate_noise(2, seed=1).assign(day=[10, 85])
    validation = {"scheme": "time", "column": "day", "window": 20, "folds": 1}
    folds = create_competition(tmp_path, train, extra=extra, validation=validation).folds
    assert set(folds.splits[0].train_rows) == {*range(80), 100} - {5}
    assert len(folds.refit_split.train_rows) == 102


def test_folds_load_from_a_directory_with_brackets(tmp_path):
    assert len(create_competition(tmp_path / "a [b]", ORIGINALS).folds.splits) == 5


@pytest.mark.parametrize(
    "labels",
    [
        ["2019-12", "2020-01"],
        ["December 2019", "Jan 2020"],
        ["Dec-99", "Jan-00"],
        ["12/2019", "1/2020"],
        ["2019Q4", "Q1 2020"],
        ["2020-W53", "2021-W01"],
        ["2020-02-29", "1 Mar 2020"],
        ["week 9", "week 10"],
    ],
)
def test_consecutive_period_labels_differ_by_one(labels):
    assert np.diff(parse_periods(labels)).tolist() == [1]


def test_labels_that_are_not_periods_are_missing():
    assert pd.isna(parse_periods(["TA-00002", "0001_01", "2020-13", "", None])).all()
