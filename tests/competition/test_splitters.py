import numpy as np
import pytest
from helpers import simulate_table

from foldwise.competition import splitters
from foldwise.storage.columns import to_index_array

FRAME = simulate_table().assign(user=[f"u{n % 37}" for n in range(400)], part=np.arange(400) % 3)
SCHEME_SETTINGS = {
    "kfold": {},
    "stratified": {},
    "holdout": {},
    "every_nth": {},
    "file": {"column": "part"},
    "group": {"column": "user"},
    "time": {"column": "when", "window": "2d"},
}


def load_folds(project, scheme, frame=FRAME):
    validation = {"scheme": scheme, **SCHEME_SETTINGS.get(scheme, {})}
    return project.write_competition(frame, validation=validation).create_builder().competition.folds


def compute_inner_split(folds):
    inner_split = folds.create_inner_split(folds.splits[0])
    return to_index_array(inner_split.train_rows), to_index_array(inner_split.valid_rows)


@pytest.mark.parametrize("scheme", [name for name in splitters.SPLITTERS if name != "forecast"])
def test_inner_split_partitions_the_training_rows_deterministically(project, scheme):
    folds = load_folds(project, scheme)
    train, valid = compute_inner_split(folds)
    assert sorted([*train, *valid]) == sorted(folds.splits[0].train_rows)
    assert 0.15 < len(valid) / (len(train) + len(valid)) < 0.25
    assert compute_inner_split(folds)[1].tolist() == valid.tolist()


def test_group_splitter_never_splits_a_group_in_derived_splits(project):
    folds = load_folds(project, "group")
    row_indices = to_index_array(folds.splits[0].train_rows)
    half_mask = folds.sample_half_mask(row_indices)
    halves = row_indices[half_mask], row_indices[~half_mask]
    for train, valid in [compute_inner_split(folds), halves, *folds.iter_cross_fit_splits(row_indices)]:
        assert len(train) > 0 and len(valid) > 0
        assert not set(FRAME["user"][train]) & set(FRAME["user"][valid])


def test_time_splitter_inner_split_holds_out_the_last_window(project):
    train, valid = compute_inner_split(load_folds(project, "time"))
    assert train.tolist() == list(range(156))
    assert valid.tolist() == list(range(156, 204))


def test_time_splitter_inner_split_with_constant_times_is_a_stratified_holdout(project):
    # The first fold trains on rows 0 to 199, which all have one time.
    frame = FRAME.assign(when=FRAME["when"][0] + np.digitize(FRAME.index, [200, 250, 300]) * np.timedelta64(2, "D"))
    train, valid = compute_inner_split(load_folds(project, "time", frame))
    assert sorted([*train, *valid]) == list(range(200))
    assert len(valid) == 40
    assert valid.min() < 100 < valid.max()
    assert frame["y"][valid].sum() == pytest.approx(frame["y"][:200].sum() / 5, abs=1)
    project.write_model("m", "lightgbm")
    assert project.read_run_record("m")["score"] < 0.6


def test_time_splitter_without_window_uses_the_test_horizon(project):
    project.write_competition(test_row_count=24, validation={"scheme": "time", "column": "when"})
    assert project.create_builder().competition.folds.window_length == 24 * 3600


@pytest.mark.parametrize(("target", "metric", "expected"), [("y", "auc", "stratified"), ("v", "rmse", "kfold")])
def test_default_scheme_depends_on_the_target(project, target, metric, expected):
    competition = project.write_competition(target=target, metric=metric).create_builder().competition
    assert competition.folds.splitter.name == expected


def test_splitter_subclass_with_a_name_becomes_a_scheme(project, monkeypatch):
    monkeypatch.setattr(splitters, "SPLITTERS", dict(splitters.SPLITTERS))

    class ContiguousSplitter(splitters.Splitter):
        name = "contiguous"

        def split(self, rng):
            return np.arange(len(self.train_labels)) * self.fold_count // len(self.train_labels)

    valid_rows = [list(split.valid_rows) for split in load_folds(project, "contiguous").splits]
    assert valid_rows == np.arange(300).reshape(5, 60).tolist()
