"""The Python interface: one method for each command, with pandas frames as results."""

import logging
import time as time_module
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldwise.commands import CommandRunner, FileOrFrame, FilePath
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog, Row
from foldwise.errors import FoldwiseError
from foldwise.execution.dask_client import DaskConnection
from foldwise.experiments.leaderboard import LEADERBOARD_COLUMNS
from foldwise.experiments.run_details import describe_run
from foldwise.experiments.submission_history import annotate_submission
from foldwise.notebook import frames
from foldwise.notebook.settings import convert_column_names, convert_overrides, convert_settings, convert_value
from foldwise.utils.lazy_imports import pd, pl, require_extra

if TYPE_CHECKING:
    from foldwise.experiments.comparison import Comparison
    from foldwise.inspection.fits import Fit, ModelFits
    from foldwise.inspection.fold_data import FoldData
    from foldwise.notebook.results import ResultFrames

logger = logging.getLogger(__name__)


class Workspace:
    """A workspace directory. Each call rereads its files, so edits between calls take effect.

    Errors in the files or in the arguments raise `FoldwiseError`.

    Args:
        root: The workspace directory.
        data: A directory that overrides the location of the competition's files.
        cluster: A Dask client, cluster or scheduler address that runs steps and fits. By default they run locally.
    """

    def __init__(self, root: FilePath = ".", data: FilePath | None = None, cluster: Any = None) -> None:
        self.root = Path(root).resolve()
        self.data = None if data is None else Path(data).resolve()
        self._cluster = None if cluster is None else DaskConnection(cluster)

    def __repr__(self) -> str:
        return f"Workspace({str(self.root)!r})"

    def create_runner(self, is_quick: bool = False) -> CommandRunner:
        """Return a runner for one command, whose results need no pandas. With `is_quick` it holds out one fold."""
        return CommandRunner(Builder(Catalog(self.root, self.data, is_quick), self._cluster))

    def log_cluster_usage(self) -> None:
        """Log the task count, overhead and bytes transferred so far, if a cluster has run any task."""
        if self._cluster:
            self._cluster.transfer_stats.log_summary()

    @classmethod
    def init(cls, root: FilePath, data: Any, **settings: Any) -> "Workspace":
        """Write a new workspace and return it.

        Args:
            root: The workspace directory to create.
            data: A path, a pandas or polars frame, or a dict of `train`, `test` and `sample` frames.
            settings: Keys of competition.toml, such as `metric`. Those that are None are inferred.
        """
        _log_summary(cls.write_starter_files(root, data, settings))
        return cls(root)

    @staticmethod
    def write_starter_files(root: FilePath, data: Any, settings: dict[str, Any]) -> dict[str, str]:
        """Write a workspace from `root`, `data` and `settings` as `init` does, and return the inferences by topic."""
        from foldwise.notebook.validation import convert_validation
        from foldwise.scaffold.workspace_writer import create_workspace

        settings = settings | {"validation": convert_validation(Path(root), settings.get("validation"))}
        overrides = convert_column_names(convert_settings(settings))
        if isinstance(data, str | PathLike):
            return create_workspace(Path(root), Path(data), overrides)
        named_frames = frames.name_frames(data)
        overrides = frames.infer_class_order(named_frames["train"], overrides) | overrides
        return create_workspace(Path(root), partial(frames.save_frames, named_frames), overrides)

    @staticmethod
    def simulate(folder: FilePath, rows: int, seed: int = 0, pairs: int = 3) -> None:
        """Write a simulated click log in Avazu's format.

        Args:
            folder: The output directory.
            rows: The number of training rows. The test file has a tenth as many.
            seed: The random seed.
            pairs: The number of column pairs that interact.
        """
        from foldwise.competition.simulate import simulate_click_log

        simulate_click_log(Path(folder), rows, seed, pairs)

    @staticmethod
    def download(slug: str, folder: FilePath = "data") -> Path:
        """Download the archive of the Kaggle competition `slug` into `folder`, and return its path."""
        from foldwise.submissions.kaggle import KaggleClient

        return KaggleClient(slug).download_archive(Path(folder))

    def add_recipe(self, name: str, *steps: Any, base: str | list[str] = "raw") -> None:
        """Write the recipe `name`, which applies `steps` to the recipe or recipes in `base`.

        A step is a built-in step's name, a function, or a dict of settings whose `use` is either of those.
        """
        from foldwise.notebook.definitions import define_recipe

        define_recipe(self.create_runner().catalog, name, list(steps), base)

    def add_model(self, name: str, learner: Any = None, **settings: Any) -> None:
        """Write the model `name`. `learner` is a `kind` or a scikit-learn estimator; `settings` are the other keys."""
        from foldwise.notebook.definitions import define_model

        define_model(self.create_runner().catalog, name, learner, settings)

    def add_ensemble(self, name: str, method: str, **settings: Any) -> None:
        """Write the ensemble `name`, which combines its members by `method`. `settings` are the other keys."""
        from foldwise.notebook.definitions import define_ensemble

        define_ensemble(self.create_runner().catalog, name, {"method": method} | settings)

    def auto(self, time: float = 60, pretrained: bool | None = None) -> "pd.DataFrame":
        """Write and run a complete solution within `time` seconds, and return the leaderboard.

        With `pretrained=False` it downloads, runs and blends no pretrained model. By default it uses those whose extras
        are installed, unless the environment has FOLDWISE_PRETRAINED=0.
        """
        start_time = time_module.time()
        summary, _ = self.create_runner().run_auto(convert_value(time), start_time, pretrained)
        _log_summary(summary)
        return pd.DataFrame(self.create_runner().build_leaderboard())

    def features(self, *names: str) -> "pd.DataFrame":
        """Build the recipes in `names`, or all, and return each one's column count."""
        with self.create_runner() as runner:
            return pd.DataFrame(runner.build_features(names))

    def model(
        self, *names: str, quick: bool = False, set: dict[str, Any] | None = None, as_: str | None = None
    ) -> "pd.DataFrame":
        """Run the models in `names`, or all, and return their leaderboard rows.

        Args:
            names: The models to run.
            quick: Whether to screen them on one fold.
            set: Settings by dotted key, such as `{"params.num_leaves": 63}`, for a variant of the one model in `names`.
            as_: The name under which the variant is written and run.
        """
        with self.create_runner(quick) as runner:
            if not (set or as_):
                return _build_leaderboard_frame(runner.run_models(names))
            if not as_ or len(names) != 1:
                raise FoldwiseError("A variant needs one base model and a name: model(NAME, set={…}, as_=NEW).")
            return _build_leaderboard_frame(runner.run_variant(names[0], convert_overrides(set or {}), as_))

    def blend(self, *names: str) -> "pd.DataFrame":
        """Run the ensembles in `names`, or all, write their submissions, and return the leaderboard."""
        with self.create_runner() as runner:
            return _build_leaderboard_frame(runner.run_ensembles(names))

    def board(self, metrics: Sequence[str] = (), quick: bool = False) -> "pd.DataFrame":
        """Rank the current runs, with a column for each of `metrics`. With `quick`, rank the quick screens."""
        with self.create_runner() as runner:
            return _build_leaderboard_frame(runner.build_leaderboard(metrics, quick))

    def board_by_class(self) -> "pd.DataFrame":
        """Return each current run's precision and recall for each class."""
        with self.create_runner() as runner:
            return _build_leaderboard_frame(runner.build_per_class_leaderboard())

    def tune(self, name: str, trials: int | None = None, time: float | None = None, keep: int = 1) -> "pd.DataFrame":
        """Tune a model's hyperparameters, write the best trials as models, and return their leaderboard rows.

        Args:
            name: The model to tune.
            trials: The total number of trials, including those of earlier calls.
            time: The time limit in seconds.
            keep: The number of best trials to write as models.
        """
        with self.create_runner() as runner:
            return _build_leaderboard_frame(runner.tune_model(name, *convert_value([trials, time, keep])))

    def search(
        self,
        recipe: str,
        model: str,
        trials: int | None = None,
        time: float | None = None,
        crosses: int = 8,
        order: int = 2,
        columns: Sequence[str] = ("category",),
        seed: int = 0,
    ) -> "pd.DataFrame":
        """Try random sets of feature crosses, write those that improve the ensemble as files, and list them.

        Args:
            recipe: The recipe whose columns are crossed.
            model: The model that scores each set.
            trials: The total number of sets to sample. By default every cross is tried once.
            time: The time limit in seconds.
            crosses: The number of crosses in a set.
            order: The number of columns in a cross.
            columns: The columns or roles to cross.
            seed: The random seed.
        """
        sampling = convert_settings({"columns": columns, "crosses": crosses, "order": order, "seed": seed})
        rows = self.create_runner().search_crosses(recipe, model, *convert_value([trials, time]), **sampling)
        return pd.DataFrame(rows, columns=["name", "adds", "gain"])

    def curve(
        self, name: str, setting: str = "train_share", values: Sequence[Any] = (), plot: FilePath | None = None
    ) -> "pd.DataFrame":
        """Return a model's learning curve, or its validation curve for one setting.

        Args:
            name: The model to score.
            setting: A key of the model's file, such as `params.k`.
            values: The values of `setting`. For `train_share` the default is fractions from 0.1 to 1.
            plot: The path of an image to write, if any.
        """
        curve = self.create_runner().compute_curve(name, setting, values)
        if plot:
            curve.save_plot(Path(plot))
        return pd.DataFrame(curve.score_records)

    def compare(self, first: str, second: str) -> "Comparison":
        """Return the score of the run `second` minus that of `first`: overall, by fold and by slice."""
        return self.create_runner().compare_runs(first, second)

    def ablate(self, recipe: str, model: str) -> "pd.DataFrame":
        """Return the effect on the score of `model` of removing each step of `recipe`."""
        return pd.DataFrame(self.create_runner().run_ablation(recipe, model))

    def status(self) -> "pd.DataFrame":
        """Return each model's and ensemble's state, the reason for it, and its estimated run time in seconds."""
        return pd.DataFrame(self.create_runner().get_status())

    def show(self, name: str) -> dict[str, list[str]]:
        """Describe the run `name` (NAME or NAME@key) as lines by topic."""
        return describe_run(self.create_runner().catalog, name)

    def restore(self, name: str) -> None:
        """Restore the source files of the run `name` (NAME@key)."""
        logger.info(self.create_runner().restore_run(name))

    def clean(self, remove: bool = False) -> "pd.DataFrame":
        """List what can be deleted without losing a result. With `remove`, delete it too."""
        plan = self.create_runner().plan_cleanup()
        summary = pd.DataFrame(plan.build_summary_rows())
        if remove:
            plan.delete_directories()
        return summary

    def report(self, path: FilePath | None = None) -> Path:
        """Write the report to `path`, by default `report.html` in the workspace, and return its path."""
        return self.create_runner().write_report(path)[0]

    def figures(self) -> dict[str, Any]:
        """Return the report's charts as Plotly figures, by title."""
        from foldwise.report.report import Report

        return Report(self.create_runner().builder).create_figures()

    def dataset(self, recipe: str = "raw", fold: int = 0) -> "pd.DataFrame":
        """Return the columns of `recipe` for the training rows of `fold`, without sparse blocks."""
        builder = self.create_runner().builder
        split = builder.competition.folds.splits[fold]
        dataset = builder.datasets.get_dataset(builder.catalog.recipes.get_recipe(recipe), split)
        rows = dataset.filter_training_rows(split.train_rows)
        return _create_result_frames(builder).build_dataset_frame(dataset.get_frame(rows))

    def oof(self, name: str, repeat: int = 0) -> "pd.DataFrame":
        """Return the out-of-fold predictions of the model or ensemble `name` in one `repeat`, indexed by id."""
        builder = self.create_runner().builder
        oof = builder.require_run(name).read_oof(builder.competition)
        return _create_result_frames(builder).build_prediction_frame(
            oof.values[repeat], "train", oof.row_indices[repeat]
        )

    def test_predictions(self, name: str, validate: bool = True) -> "pd.DataFrame":
        """Return the probabilities or values that the model or ensemble `name` predicts for test, indexed by id.

        Without `validate`, a model is fitted once, on all training rows. It gets no score, and no run is stored.
        """
        from foldwise.experiments.single_fit import predict_without_validation

        builder = self.create_runner().builder
        if validate:
            predictions = builder.require_run(name).read_test_predictions()
        else:
            predictions = predict_without_validation(builder, name)
        return _create_result_frames(builder).build_prediction_frame(predictions, "test")

    def load_fold_data(self, name: str = "raw", fold: int | None = 0, repeat: int = 0) -> "FoldData":
        """Return X and y of the training and held-out rows of a fold, and X of the test rows.

        Args:
            name: A model or a recipe.
            fold: The fold, from 0, or None for the refit on all rows.
            repeat: The repeat of the validation, from 0.
        """
        from foldwise.inspection.fold_data import load_fold_data

        return load_fold_data(self.create_runner().builder, name, fold, repeat)

    def load_fits(self, name: str) -> list["Fit"]:
        """Return each fit of the model `name`. Its `model` is the library's own object, with the columns' names."""
        return self._open_fits(name).list_fits()

    def importances(self, name: str, method: str | None = None) -> "pd.DataFrame":
        """Return each column's importance in the model `name`, largest first.

        `method` is "native" or "permutation". By default it is "native" if the learner has importances of its own.
        """
        from foldwise.inspection.importances import compute_importances

        return compute_importances(self._open_fits(name), method)

    def compute_shap_values(self, name: str, part: str = "oof", max_rows: int | None = 1_000) -> "pd.DataFrame":
        """Return each column's contribution to each prediction of the model `name`, and the base value.

        Args:
            name: A model.
            part: "oof" for held-out training rows, or "test".
            max_rows: The number of evenly spaced rows to explain, or None for all.
        """
        from foldwise.inspection.shap_values import compute_shap_values

        return compute_shap_values(self._open_fits(name), part, convert_value(max_rows))

    def predict(
        self, name: str, rows: Any, history: Any = None, tables: dict[str, Any] | None = None
    ) -> "pd.DataFrame":
        """Return predictions in the submission's format, with ids and labels in their own dtypes.

        Args:
            name: A model or an ensemble.
            rows: A path, a pandas or polars frame, one row as a dict or a series, or a list of such rows. The result
                has the index of a pandas frame.
            history: For a forecast, a path or a frame with newer labelled rows. Nothing is refitted.
            tables: A path or a frame with new rows for each of some side tables, by name.
        """
        runner = self.create_runner()  # While it is referenced, `clean` sees that the workspace is in use.
        frame = None if isinstance(rows, str | PathLike) else frames.convert_to_frame(rows)
        table = pl.concat(runner.iter_predictions(name, rows if frame is None else frame, history, tables))
        submission_format = runner.builder.submissions.submission_format
        return _create_result_frames(runner.builder).build_inference_frame(table, submission_format, frame)

    def serve(self, name: str, *others: str, host: str = "127.0.0.1", port: int = 8000) -> None:
        """Serve a page and a JSON endpoint for the runs `name` and `others` on `host`:`port`, until interrupted."""
        for library in ("starlette", "uvicorn"):
            require_extra(library, "serve")
        from foldwise.prediction.predictor import BatchPredictor
        from foldwise.prediction.server import run_server

        run_server(BatchPredictor(self.create_runner().builder, [name, *others]), host, port)

    def folds(self) -> "pd.DataFrame":
        """Return each training row's id and fold, for making predictions outside foldwise."""
        runner = self.create_runner()
        return _create_result_frames(runner.builder).build_folds_frame(runner.build_folds_table())

    def import_(self, name: str, oof: FileOrFrame, test: "FileOrFrame | None" = None) -> "pd.DataFrame":
        """Store external predictions as a model, and return its leaderboard row.

        Args:
            name: The model to write.
            oof: The id, the fold and the out-of-fold predictions of each training row.
            test: The id and the predictions of each test row. Required if the competition has a test file.
        """
        with self.create_runner() as runner:
            tables = _convert_table(runner.builder, oof, "train"), _convert_table(runner.builder, test, "test")
            return _build_leaderboard_frame(runner.import_predictions(name, *tables))

    def score(self, submission: FilePath, answers: FilePath, metric: str | None = None) -> float:
        """Score the file `submission` against the file `answers` by `metric`, by default the competition's."""
        from foldwise.submissions.scorer import score_in_workspace

        return score_in_workspace(self.root, Path(submission), Path(answers), metric)

    def log(self, refresh: bool = False) -> "pd.DataFrame":
        """List the submissions, after fetching their scores from Kaggle if `refresh`.

        The frame's `attrs` report how well out-of-fold scores track the leaderboard, and suggest two final submissions.
        """
        runner = self.create_runner()
        if refresh:
            runner.create_submitter().refresh_scores()
        history = runner.load_submission_history()
        table = pd.DataFrame(history.build_table_rows())
        table.attrs.update(history.build_summary())
        return table

    def note(
        self, name: str, note: str | None = None, public: float | None = None, private: float | None = None
    ) -> None:
        """Add a `note`, or a `public` or `private` leaderboard score, to the submission `name` (NAME or NAME@hash)."""
        annotate_submission(self.create_runner().builder.submissions.log, name, note, *convert_value([public, private]))

    def export(self, name: str, path: FilePath) -> None:
        """Write the bundle of the model or ensemble `name` to the directory `path`.

        If `path` has a file extension, such as ".csv", or `name` is NAME@hash, copy that logged submission instead.
        """
        if "@" in name or (Path(path).suffix[1:].isalpha() and not Path(path).is_dir()):
            self.create_runner().export_submission(name, Path(path))
        else:
            self.create_runner().export_bundle(name, path)

    def submit(
        self,
        name: str,
        note: str = "",
        competition: str | None = None,
        again: bool = False,
        wait: float = 600,
        yes: bool = False,
    ) -> float | None:
        """Upload a submission to Kaggle, and return its public score, or None if it has none yet.

        Args:
            name: A model, an ensemble or a logged NAME@hash.
            note: The description for the log and for Kaggle.
            competition: The competition's slug. By default, `kaggle` in competition.toml.
            again: Whether to upload a file that was already submitted.
            wait: The timeout in seconds for Kaggle's score.
            yes: Whether to skip the confirmation prompt.
        """

        def confirm_upload(question: str) -> bool:
            return yes or input(f"{question} [y/N] ").strip().lower() in ("y", "yes")

        submitter = self.create_runner().create_submitter(competition)
        entry = submitter.upload_submission(name, note, again, wait, confirm_upload)
        return entry.get("public") if entry else None

    def _open_fits(self, name: str) -> "ModelFits":
        from foldwise.inspection.fits import ModelFits

        return ModelFits(self.create_runner().builder, name)


def _convert_table(builder: Builder, table: Any, partition: str) -> Any:
    from foldwise.experiments.import_arrays import is_array_input

    if table is None or isinstance(table, str | PathLike) or is_array_input(table):
        return table
    return _create_result_frames(builder).convert_imported_frame(table, partition)


def _create_result_frames(builder: Builder) -> "ResultFrames":
    from foldwise.notebook.results import ResultFrames

    return ResultFrames(builder.competition)


def _build_leaderboard_frame(rows: list[Row]) -> "pd.DataFrame":
    return pd.DataFrame(rows, columns=None if rows else LEADERBOARD_COLUMNS)


def _log_summary(summary: dict[str, str]) -> None:
    for topic, text in summary.items():
        logger.info(f"{topic}: {text}")
