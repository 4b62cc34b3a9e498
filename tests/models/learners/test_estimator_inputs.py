"""The table, the evaluation set and the device that an estimator gets."""

from dataclasses import replace
from typing import ClassVar

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
from helpers import simulate_table
from in_memory_fits import create_data, fit_and_predict, fit_model
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor, VotingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from foldwise import FoldwiseError
from foldwise.competition.row_metadata import RowMetadata
from foldwise.features.views import MatrixView
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.estimator import Estimator
from foldwise.models.learners.estimator_options import EstimatorOptions
from foldwise.models.spec import LearnerFactory
from foldwise.storage.columns import Column

xgboost = pytest.importorskip("xgboost")

RNG = np.random.default_rng(0)
NUMBERS = np.where(np.arange(200) % 10, 100 + RNG.normal(size=200), np.nan)
LEVELS = RNG.integers(0, 4, 200)
VALUES = np.nan_to_num(NUMBERS - 100) + LEVELS % 2
DATA = create_data(VALUES, a=NUMBERS, g=LEVELS)
TABLE = pd.DataFrame({"a": NUMBERS, "g": pd.Categorical([f"level{code}" for code in LEVELS])})


def create_learner(estimator, **options):
    return Estimator(factory=lambda: estimator, arguments={}, options=EstimatorOptions(**options))


class Recorder:
    calls: ClassVar[list] = []

    def fit(self, x, y, eval_set=None):
        self.calls.append((x, eval_set))

    def predict(self, x):
        return np.zeros(len(x))


class ColumnReader(Recorder):
    def fit(self, x, y):
        self._read_number(x)

    def _read_number(self, rows):
        return rows["a"]


class AnnotatedReader(Recorder):
    def fit(self, x: pd.DataFrame, y):
        pass


class MatrixConverter(Recorder):
    def fit(self, x, y):
        x = pd.DataFrame(x)
        return x.columns


def fill_numbers(table):
    return table.select_dtypes("number").fillna(0)


@pytest.mark.parametrize(
    ("estimator", "expects_table"),
    [
        (ColumnReader(), True),
        (AnnotatedReader(), True),
        (make_pipeline(FunctionTransformer(fill_numbers), Ridge()), True),
        (make_pipeline(OneHotEncoder(), Ridge()), True),
        (VotingRegressor([("first", make_pipeline(OneHotEncoder(), Ridge()))]), True),
        (Recorder(), False),
        (MatrixConverter(), False),
        (RandomForestRegressor(), False),
        (make_pipeline(StandardScaler(), lightgbm.LGBMRegressor()), False),
    ],
)
def test_view_is_a_table_only_for_an_estimator_that_reads_one(estimator, expects_table):
    assert isinstance(create_learner(estimator).view(DATA.frame), MatrixView) != expects_table


@pytest.mark.parametrize(
    ("estimator", "fit_options"),
    [
        (HistGradientBoostingRegressor(max_iter=5), {}),
        (lightgbm.LGBMRegressor(n_estimators=5, verbose=-1), {}),
        (xgboost.XGBRegressor(n_estimators=5, enable_categorical=True), {}),
        (catboost.CatBoostRegressor(iterations=5, verbose=0, allow_writing_files=False), {"cat_features": ["g"]}),
        (
            make_pipeline(
                make_column_transformer(
                    (SimpleImputer(), make_column_selector(dtype_include="number")),
                    (OneHotEncoder(), make_column_selector(dtype_include="category")),
                ),
                Ridge(),
            ),
            {},
        ),
    ],
)
def test_estimator_equals_its_fit_to_the_pandas_frame(estimator, fit_options):
    expected = clone(estimator).fit(TABLE, VALUES, **fit_options).predict(TABLE)
    assert fit_and_predict(create_learner(estimator), DATA) == pytest.approx(expected, abs=1e-6)


def encode_objects(table):
    return pd.get_dummies(table[[name for name in table.columns if table[name].dtype == "O"]])


@pytest.mark.parametrize(
    "encoder",
    [
        make_column_transformer((OneHotEncoder(), make_column_selector(dtype_include=object))),
        pytest.param(
            make_column_transformer((OneHotEncoder(), make_column_selector(dtype_include=["str"]))),
            marks=pytest.mark.skipif(pd.Series(["a"]).dtype == object, reason="pandas 2 has no dtype `str`"),
        ),
        make_column_transformer((OneHotEncoder(), lambda table: table.select_dtypes(include="object").columns)),
        FunctionTransformer(encode_objects),
    ],
)
def test_estimator_that_selects_strings_gets_the_categories(encoder):
    expected = make_pipeline(OneHotEncoder(), Ridge()).fit(TABLE[["g"]], VALUES).predict(TABLE[["g"]])
    assert fit_and_predict(create_learner(make_pipeline(encoder, Ridge())), DATA) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("estimator", [xgboost.XGBRegressor(n_estimators=2), HistGradientBoostingRegressor(max_iter=2)])
def test_library_estimator_takes_any_column_name_and_many_levels(estimator):
    data = create_data(np.arange(600.0), **{"count[a]": np.arange(600.0), "g": np.arange(600) % 254})
    estimator.set_params(**{"max_bins": 100} if hasattr(estimator, "max_bins") else {})
    assert fit_and_predict(create_learner(estimator), data).std() > 0


def test_table_has_times_and_texts_and_predicts_new_rows(project):
    table = simulate_table(200).assign(note=lambda rows: np.where(rows["v"] > 20, "very high", None))
    project.write_competition(table, 50, target="v", metric="rmse", columns={"note": "text", "when": "time"})
    transformer = make_column_transformer(
        (TfidfVectorizer(), "note"),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        (StandardScaler(), table[["z"]].columns),
        (FunctionTransformer(lambda rows: rows["when"].dt.hour.to_frame()), ["when"]),
    )
    project.add_model("pipeline", make_pipeline(transformer, Ridge()))
    expected = project.test_predictions("pipeline")["v"].to_numpy()
    assert project.predict("pipeline", table[150:])["v"].to_numpy() == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(project.predict("pipeline", table[150:].assign(colour="new"))["v"]).all()
    assert np.corrcoef(expected, table["v"][150:])[0, 1] > 0.6


def test_instance_in_the_user_file_is_cloned_with_the_params_and_the_seed(tmp_path):
    source = "from sklearn import ensemble, pipeline\nmodel = pipeline.make_pipeline(ensemble.BaggingRegressor())\n"
    (tmp_path / "models").mkdir()
    (tmp_path / "models/mine.py").write_text(source)
    factory = LearnerFactory.from_kind("mine.py:model", {"baggingregressor__n_estimators": 3}, tmp_path / "models", "")
    forest = fit_model(factory.create_learner(), DATA).heads[0].predictor.estimator[-1]
    assert (len(forest.estimators_), forest.random_state) == (3, 0)
    assert not hasattr(factory.user_code.load()[-1], "estimators_")


def fit_recorder(metadata, in_time_order=False):
    Recorder.calls.clear()
    columns = {name: Column.from_numbers(values) for name, values in metadata.items()}
    train = Examples(np.arange(200)[:, None], VALUES, None, RowMetadata(columns, range(200)))
    create_learner(Recorder()).fit(train, replace(Job("regression", 0, "rmse", 0), in_time_order=in_time_order))
    ((x, [(eval_x, eval_y)]),) = Recorder.calls
    assert sorted([*x[:, 0], *eval_x[:, 0]]) == list(range(200))
    assert (eval_y == VALUES[eval_x[:, 0]]).all()
    return x[:, 0], eval_x[:, 0]


def test_eval_set_is_a_part_of_the_training_rows_that_follows_the_validation():
    assert len(fit_recorder({})[1]) == 20
    rows, eval_rows = fit_recorder({"groups": np.arange(200) // 5})
    assert not set(rows // 5) & set(eval_rows // 5)
    rows, eval_rows = fit_recorder({"times": np.arange(200) // 7}, in_time_order=True)
    assert rows.max() // 7 < eval_rows.min() // 7


@pytest.mark.parametrize("is_pipeline", [False, True])
def test_early_stopping_estimator_gets_an_eval_set(is_pipeline):
    booster = xgboost.XGBRegressor(n_estimators=500, early_stopping_rounds=2)
    estimator = make_pipeline(make_column_transformer((StandardScaler(), ["a"])), booster) if is_pipeline else booster
    fit_model(create_learner(estimator), DATA)
    assert 0 < booster.best_iteration < 100


def test_eval_share_for_an_estimator_without_the_argument_raises():
    with pytest.raises(FoldwiseError, match=r"Ridge\.fit has none of the arguments"):
        fit_model(create_learner(Ridge(), eval_share=0.2), DATA)


def test_failure_on_the_matrix_names_the_table_option():
    learner = create_learner(make_pipeline(FunctionTransformer(lambda rows: rows.a), Ridge()))
    with pytest.raises(AttributeError, match='input = "table"'):
        fit_model(learner, DATA)


def test_gpu_is_declared_by_a_parameter_or_by_the_option():
    assert create_learner(make_pipeline(xgboost.XGBRegressor(device="cuda"))).uses_gpu
    assert create_learner(Ridge(), device="gpu").uses_gpu
    assert not create_learner(xgboost.XGBRegressor()).uses_gpu


def test_run_of_the_release_keeps_its_matrix(project):
    project.write_competition()
    project.write_model("trees", "sklearn.ensemble.HistGradientBoostingClassifier", params={"max_iter": 1})

    def reads_matrix():
        learner = project.create_builder().catalog.models.get_model("trees").learner_factory.create_learner()
        return isinstance(learner.view(DATA.frame), MatrixView)

    record_path = project.create_builder().require_run("trees").directory / "run.json"
    assert not reads_matrix()
    text = record_path.read_text()
    record_path.unlink()
    record_path.write_text(text.replace('"fit_revision"', '"unused"'))
    assert reads_matrix()
