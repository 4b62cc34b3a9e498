import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table

from foldwise import FoldwiseError
from foldwise.storage.columns import to_index_array


def compute_splits(project, frame=None, **validation):
    """Return the train and valid row indices of each scored split."""
    folds = project.write_competition(frame, validation=validation).create_builder().competition.folds
    return [(to_index_array(split.train_rows), to_index_array(split.valid_rows)) for split in folds.splits]


@pytest.mark.parametrize("scheme", ["kfold", "stratified"])
def test_repeated_folds_hold_out_every_row_once_per_repeat(project, scheme):
    splits = compute_splits(project, scheme=scheme, folds=4, repeats=2)
    for repeat_splits in (splits[:4], splits[4:]):
        assert sorted(np.concatenate([valid for _, valid in repeat_splits])) == list(range(300))
    assert all(sorted([*train, *valid]) == list(range(300)) for train, valid in splits)
    assert not np.array_equal(splits[0][1], splits[4][1])


def test_stratified_folds_with_a_rare_class_divide_it_evenly(project):
    frame = simulate_table().assign(y=(np.arange(400) < 10).astype(int))
    assert [frame["y"][valid].sum() for _, valid in compute_splits(project, frame, scheme="stratified")] == [2] * 5


def test_group_folds_never_split_a_group(project):
    frame = simulate_table().assign(user=[f"u{n % 37}" for n in range(400)])
    splits = compute_splits(project, frame, scheme="group", column="user")
    assert len(splits) == 5
    for train, valid in splits:
        assert not set(frame["user"][train]) & set(frame["user"][valid])
        assert 45 < len(valid) < 75


def test_time_folds_on_a_shuffled_file_train_on_earlier_rows_in_order(project):
    table = simulate_table()
    frame = pd.concat([table[:300].sample(frac=1, random_state=0), table[300:]], ignore_index=True)
    splits = compute_splits(project, frame, scheme="time", column="when", window="2d", folds=2)
    assert [(len(train), len(valid)) for train, valid in splits] == [(204, 48), (252, 48)]
    for train, valid in splits:
        assert frame["when"][train].is_monotonic_increasing
        assert frame["when"][train].max() < frame["when"][valid].min()


def test_holdout_holds_out_its_share(project):
    [(train, valid)] = compute_splits(project, scheme="holdout", share=0.25)
    assert (len(train), len(valid)) == (225, 75)


def test_every_nth_holds_out_each_nth_row(project):
    [(_, valid)] = compute_splits(project, scheme="every_nth", n=100)
    assert valid.tolist() == [99, 199, 299]


def test_fold_file_in_another_order_is_matched_by_id(project):
    fold_table = pd.DataFrame({"id": simulate_table()["id"][:300], "fold": np.arange(300) % 3 + 1})
    project.write_file("competition/f.csv", fold_table[::-1])
    _, valid = compute_splits(project, scheme="file", path="f.csv")[1]
    assert valid.tolist() == list(range(1, 300, 3))


def test_fold_column_is_not_a_feature(project):
    compute_splits(project, simulate_table().assign(part=np.arange(400) % 3), scheme="file", column="part")
    assert list(project.dataset()) == ["x", "z", "colour", "when"]


def test_unlabeled_rows_are_neither_trained_on_nor_scored(project):
    frame = simulate_table().astype({"y": float})
    frame.loc[:9, "y"] = np.nan
    assert min(min(*train, *valid) for train, valid in compute_splits(project, frame)) == 10


def test_extra_rows_are_trained_on_and_never_scored(project):
    project.write_file("competition/more.csv", simulate_table(50, seed=1).drop(columns=["z", "id"]))
    for split in project.write_competition(extra="more.csv").create_builder().competition.folds.splits:
        assert set(range(300, 350)) <= set(split.train_rows)
        assert max(split.valid_rows) < 300


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        ({"scheme": "time", "column": "when", "window": "100d"}, "range of 'when' is too short for folds=2"),
        ({"scheme": "time", "column": "colour"}, "not read as a time"),
        ({"scheme": "group", "column": "colour"}, "at least 5 groups"),
        ({"scheme": "group"}, "needs a 'column'"),
        ({"scheme": "kfold", "window": "1d"}, "'window' does not apply"),
        ({"scheme": "kfold", "folds": 1}, "folds=1 leaves no rows to train on"),
        ({"scheme": "file"}, "either 'path' or 'column'"),
        ({"scheme": "gruop"}, "validation.scheme: 'gruop' is not known. Did you mean 'group'"),
        ({"scheme": ""}, "validation.scheme: '' is not known"),
    ],
)
def test_invalid_validation_settings_raise_with_the_cause(project, validation, message):
    with pytest.raises(FoldwiseError, match=message):
        compute_splits(project, **validation)
