import pytest
from step_helpers import assert_close

from foldwise import FoldwiseError

USER_CODE = """
import polars as pl
from foldwise.features import FittedStep

def scale_x(frame, factor):
    assert "y" not in frame
    return frame.assign(scaled=frame.x * factor).sort_values("z")

def add_initial(frame: pl.DataFrame):
    return frame.select(initial=pl.col("colour").str.head(1))

class GapToMaximum(FittedStep):
    def fit(self, frame):
        return frame.values("x").max()

    def transform(self, frame, state):
        return {"gap": state - frame.values("x")}
"""


def test_user_steps_as_pandas_polars_or_class_add_columns(project, build_dataset, frame):
    project.write_file("features/custom.py", USER_CODE)
    dataset = build_dataset(
        {"use": "custom.py:scale_x", "factor": 3},
        {"use": "custom.py:add_initial"},
        {"use": "custom.py:GapToMaximum", "columns": "x"},
    )
    assert_close(dataset["scaled"], frame["x"] * 3)
    assert_close(dataset["gap"], frame["x"].max() - frame["x"])
    assert dataset["initial"].tolist() == frame["colour"].str[0].tolist()


def test_user_function_with_unknown_key_suggests_parameter(project, build_dataset):
    project.write_file("features/custom.py", USER_CODE)
    with pytest.raises(FoldwiseError, match=r"step 1: facter: unknown key\. Did you mean 'factor'"):
        build_dataset({"use": "custom.py:scale_x", "facter": 3})


REORDERING_CODE = """
import numpy as np
import pandas as pd
import polars as pl
from foldwise.features import Step

def sort_frame(frame):
    return frame.sort_values("z").reset_index(drop=True).assign(new=lambda sorted: 2 * sorted.x)

def sort_in_place_and_overwrite(frame):
    frame.sort_values("colour", inplace=True, ignore_index=True)
    frame["new"], frame["z"] = 2 * frame.x, 0.5
    return frame.drop(columns="when")

def merge_sorted(frame):
    factors = pd.DataFrame({"colour": frame.colour.unique(), "factor": 2})
    return frame.merge(factors, on="colour", sort=True).eval("new = factor * x")

def sort_polars(frame: pl.DataFrame):
    return frame.sort("z").select("x", "z", new=2 * pl.col("x"))

def apply_by_group(frame):
    return {"new": frame.groupby("colour").x.apply(lambda x: 2 * x)}

def new_columns_only(frame):
    return {"new": 2 * frame.sort_values("colour").x.reset_index(drop=True)}

def sorted_array(frame):
    return frame.assign(new=np.sort(frame.x))

def running_total_by_group(frame: pl.DataFrame):
    return frame.sort("colour", maintain_order=True).select(new=pl.col("x").cum_sum().over("colour"))

def gap_by_group(frame):
    return {"new": frame.sort_values(["colour", "when"]).groupby("colour").x.diff().to_numpy()}

def ambiguous_keys(frame: pl.DataFrame):
    return frame.sort("z").select("colour", new=2 * pl.col("x"))

class SortedStep(Step):
    def transform(self, frame, state):
        return {"new": np.sort(frame.values("x"))}

def drop_rows(frame):
    return frame[frame.x > 0]

def resample(frame):
    return frame.sample(frac=1, replace=True, random_state=0, ignore_index=True)

class ShortStep(Step):
    def transform(self, frame, state):
        return {"new": frame.values("x")[1:]}

class CenteringStep(Step):
    def transform(self, frame, state):
        return {"new": frame.values("x") - frame.values("x").mean()}

def no_columns(frame):
    return frame[[]]

def discarded_result(frame):
    frame.assign(new=frame.x)
    return frame

def drop_column(frame):
    return frame.drop(columns="x")

def clip_nothing(frame):
    return frame.assign(x=frame.x.clip(upper=1e6))

def strip_nothing(frame):
    return frame.assign(colour=frame.colour.str.strip())

def impute_nothing(frame):
    return frame.fillna({"x": 0})

def missing_values(frame):
    return frame.assign(new=frame.colour.map({"RED": 1}))

def order_dependent(frame):
    return {
        "lag": frame.x.shift(),
        "total": frame.x.cumsum(),
        "count": frame.groupby("colour").cumcount(),
        "number": np.arange(len(frame)),
        "noise": np.random.default_rng(0).normal(size=len(frame)),
        "code": pd.factorize(frame.x)[0],
        "rank": frame.x.round().rank(method="first"),
        "filled": frame.x.round().where(frame.z < 2).ffill(),
        "repeated": frame.colour.duplicated(),
        "bin": pd.qcut(frame.x, 4),
    }

def invert_flag(frame):
    return {"flag": 1 - frame.flag, "new": frame.flag * 3}
"""


@pytest.fixture
def build_custom(project, build_dataset):
    project.write_file("features/custom.py", REORDERING_CODE)
    return lambda name: build_dataset({"use": f"custom.py:{name}", "columns": ["x", "z", "colour", "when"]})


@pytest.mark.parametrize(
    "name", ["sort_frame", "sort_in_place_and_overwrite", "merge_sorted", "sort_polars", "apply_by_group"]
)
@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_function_that_reorders_identifiable_rows_is_realigned(build_custom, frame, name):
    dataset = build_custom(name)
    assert_close(dataset["new"], 2 * frame["x"])
    assert_close(dataset["x"], frame["x"])
    assert set(dataset) <= {*frame, "new", "factor"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("new_columns_only", "'new' are not in the order of the input rows"),
        ("sorted_array", "'new' are not in the order"),
        ("running_total_by_group", "'new' are not in the order"),
        ("gap_by_group", "'new' are not in the order"),
        ("SortedStep", "'new' are not in the order"),
        ("ambiguous_keys", "the returned 'colour' do not identify them"),
        ("drop_rows", "received 400 rows but returned"),
        ("resample", "repeats some rows and drops others"),
        ("ShortStep", "received 400 rows but returned 399"),
        ("CenteringStep", "'new' depend on the other rows"),
        ("no_columns", "returned no columns"),
        ("discarded_result", "adds and changes no column"),
        ("drop_column", "remove it with a `drop` step"),
        ("missing_values", "only missing values, in 'new'"),
    ],
)
def test_step_with_invalid_result_raises(build_custom, name, message):
    with pytest.raises(FoldwiseError, match=f"step 1: .*{message}"):
        build_custom(name)


@pytest.mark.parametrize("name", ["clip_nothing", "strip_nothing", "impute_nothing"])
def test_cleaning_function_with_nothing_to_change_is_accepted(build_custom, frame, name):
    assert_close(build_custom(name)["x"], frame["x"])


def test_expression_that_sorts_raises(build_dataset):
    with pytest.raises(FoldwiseError, match="'new' are not in the order"):
        build_dataset({"use": "expression", "add": {"new": "pl.col('x').sort_by('z')"}})


def test_function_that_depends_on_row_order_is_accepted(build_custom, frame):
    dataset = build_custom("order_dependent")
    assert_close(dataset["total"], frame["x"].cumsum())
    assert_close(dataset["count"], frame.groupby("colour").cumcount())
    assert dataset["bin"].nunique() == 4


def test_function_that_overwrites_a_column_with_the_same_values_is_not_realigned(project, frame):
    project.write_competition(frame.assign(flag=frame.index % 2)).write_file("features/custom.py", REORDERING_CODE)
    dataset = project.build_dataset({"use": "custom.py:invert_flag", "columns": "flag"})
    assert_close(dataset["flag"], 1 - frame.index % 2)
    assert_close(dataset["new"], 3 * (frame.index % 2))


def test_transformer_is_fitted_once_and_names_its_outputs(project, build_dataset, frame):
    project.write_file("features/custom.py", "from sklearn.preprocessing import MinMaxScaler")
    dataset = build_dataset({"use": "custom.py:MinMaxScaler", "columns": "x", "clip": True})
    assert_close(dataset["x"], (frame["x"] - frame["x"].min()) / (frame["x"].max() - frame["x"].min()))
