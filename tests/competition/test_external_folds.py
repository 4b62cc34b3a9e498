"""A scikit-learn splitter as the validation gives exactly its folds."""

import numpy as np
import pytest
from helpers import simulate_table
from sklearn import model_selection

from foldwise import FoldwiseError, Workspace

TABLE = simulate_table(120).assign(shop=lambda table: [f"shop{row * 7 % 13}" for row in table.index])
TABLE["size"] = TABLE.index * 5 % 12
WINDOWS_SOURCE = """
import numpy as np
class Windows:
    def __init__(self, step, column="when"):
        self.step, self.column = step, column
    def split(self, x, y=None, groups=None):
        order = np.argsort(x[self.column].to_numpy())
        for start in (80, 80 - self.step):
            yield order[:start], order[start : start + 20]
"""


def create_folds(project, scheme, table=TABLE, params=None, **validation):
    project.write_file("competition/splits.py", WINDOWS_SOURCE)
    scheme = scheme if "." in scheme else f"sklearn.model_selection.{scheme}"
    project.write_competition(table, 0, validation={"scheme": scheme, "params": params or {}} | validation)
    return project.create_builder().competition.folds


def list_rows(folds):
    return [(sorted(split.train_rows), sorted(split.valid_rows)) for split in folds.splits]


def list_expected_rows(splitter, *arguments):
    return [(sorted(train), sorted(valid)) for train, valid in splitter.split(*arguments)]


@pytest.mark.parametrize(
    ("name", "params", "column", "shape"),
    [
        ("KFold", {"n_splits": 3}, None, (1, 3)),
        ("StratifiedKFold", {"n_splits": 4, "shuffle": True, "random_state": 42}, None, (1, 4)),
        ("RepeatedStratifiedKFold", {"n_splits": 3, "n_repeats": 2, "random_state": 1}, None, (2, 3)),
        ("GroupKFold", {"n_splits": 3}, "shop", (1, 3)),
        ("StratifiedGroupKFold", {"n_splits": 3, "shuffle": True, "random_state": 1}, "size", (1, 3)),
        ("StratifiedShuffleSplit", {"n_splits": 3, "train_size": 50, "test_size": 40, "random_state": 1}, None, (3, 1)),
        ("TimeSeriesSplit", {"n_splits": 3, "gap": 5, "max_train_size": 40}, None, (1, 3)),
        ("PredefinedSplit", {"test_fold": [-1, 0, 1] * 40}, None, (1, 2)),
    ],
)
def test_splits_equal_those_of_the_splitter(project, name, params, column, shape):
    folds = create_folds(project, name, params=params, **{"column": column} if column else {})
    splitter = getattr(model_selection, name)(**params)
    assert list_rows(folds) == list_expected_rows(splitter, TABLE, TABLE["y"], TABLE.get(column))
    assert (folds.repeat_count, folds.fold_count) == shape
    assert folds.is_temporal == (name == "TimeSeriesSplit")
    project.write_model("trees", "lightgbm", params={"rounds": 3})
    assert np.isfinite(project.model()["score"]).all()
    if column:
        inner = folds.create_inner_split(folds.splits[0])
        assert not set(TABLE[column].iloc[inner.train_rows]) & set(TABLE[column].iloc[inner.valid_rows])


@pytest.mark.parametrize("table", [TABLE, TABLE.drop(columns="when")])
def test_time_series_split_hides_later_rows_and_stops_on_earlier_ones(project, table):
    folds = create_folds(project, "TimeSeriesSplit", table, {"n_splits": 3})
    split = folds.splits[1]
    inner = folds.create_inner_split(split)
    assert max(inner.train_rows) < min(inner.valid_rows) <= max(inner.valid_rows) < min(split.valid_rows)
    assert max(folds.get_visible_rows(split)) == max(split.valid_rows)
    assert len(folds.refit_split.train_rows) == 120


@pytest.mark.parametrize("name", ["TimeSeriesSplit", "ShuffleSplit"])
def test_blend_on_splits_that_are_no_partition_predicts_new_rows(project, name):
    table = TABLE.drop(columns="when")
    create_folds(project, name, table, {"n_splits": 3, "test_size": 25})
    project.write_model("trees", "lightgbm", params={"rounds": 3})
    project.write_model("linear", "logistic")
    project.write_ensemble("blend", "weights")
    assert np.corrcoef(project.predict("blend", table)["y"], table["y"])[0, 1] > 0.5
    assert len(project.model("linear", quick=True)) == 1


def test_user_splitter_reads_columns_and_is_keyed_by_its_code(project):
    table = TABLE.sample(frac=1, random_state=0)
    folds = create_folds(project, "splits.py:Windows", table, {"step": 30})
    assert folds.is_temporal
    assert [sorted(table.index[split.valid_rows]) for split in folds.splits] == [[*range(50, 70)], [*range(80, 100)]]
    assert table.index[folds.get_visible_rows(folds.splits[0])].max() == 69
    project.write_file("competition/splits.py", WINDOWS_SOURCE.replace("+ 20", "+ 10"))
    assert len(project.create_builder().competition.folds.splits[0].valid_rows) == 10


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("splits.py:Windows", {"params": {"step": 10}}, "windows in time that overlap"),
        ("splits.py:Windows", {"params": {"step": 20, "column": "x"}}, "Set validation.column to the time"),
        ("splits.py:Windows", {"params": {"step": 80}}, "no training rows"),
        ("GroupKFold", {}, "Set validation.column to the groups"),
        ("KFolds", {}, "Did you mean 'KFold'"),
        ("KFold", {"folds": 3}, "validation.folds: .* takes its settings from validation.params"),
    ],
)
def test_unusable_splitter_raises(project, scheme, options, message):
    with pytest.raises(FoldwiseError, match=message):
        create_folds(project, scheme, **options)


class Stripes:
    def __init__(self, count):
        self.count = count

    def split(self, x, y=None, groups=None):
        stripes = np.arange(len(x)) % self.count
        return [(np.flatnonzero(stripes != fold), np.flatnonzero(stripes == fold)) for fold in range(self.count)]


@pytest.mark.parametrize(
    "splitter", [model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=7), Stripes(4)]
)
def test_init_takes_a_splitter_object(tmp_path, splitter):
    workspace = Workspace.init(tmp_path / "work", TABLE.drop(columns="v"), target="y", validation=splitter)
    assert list_rows(workspace.create_runner().builder.competition.folds) == list_expected_rows(splitter, TABLE)
