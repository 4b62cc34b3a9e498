"""The commands' logic, shared by `Workspace` and the CLI. Results are plain rows and objects, never pandas frames."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from foldwise.config import Settings
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Row
from foldwise.errors import FoldwiseError
from foldwise.experiments import ablation, leaderboard, restore, variants
from foldwise.experiments.output_paths import check_output_path
from foldwise.experiments.submission_history import SubmissionHistory
from foldwise.notebook.frames import convert_to_polars
from foldwise.prediction.csv_output import write_csv
from foldwise.scaffold.gitignore import unignore_imports
from foldwise.utils.lazy_imports import pd, pl

if TYPE_CHECKING:
    from foldwise.experiments import cleanup, comparison, submitter
    from foldwise.search.curves import ValidationCurve

FilePath = str | PathLike[str]
FileOrFrame: TypeAlias = "FilePath | pd.DataFrame"
Table: TypeAlias = "FilePath | pd.DataFrame | pl.DataFrame"


class CommandRunner:
    """Runs one command on one reading of a workspace's files. Create it with `Workspace.create_runner`.

    A definition that fails is recorded and left out of the returned rows. Leaving a `with` block raises the recorded
    failures, so the caller can first use the rows of the definitions that succeeded.

    Modules that are slow to import are imported inside the method that needs them, to keep start-up fast.
    """

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.catalog = builder.catalog

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.catalog.failures.raise_if_any()

    @property
    def metric_name(self) -> str:
        return self.catalog.competition.metric.name

    def run_auto(
        self, time_limit: float, start_time: float, allows_pretrained: bool | None = None
    ) -> tuple[dict[str, str], bool]:
        """Run `auto` until `time_limit` seconds after the Unix time `start_time`.

        `allows_pretrained` is whether it may use pretrained models. By default FOLDWISE_PRETRAINED decides.

        Returns:
            The summary by topic, and whether Ctrl-C ended the search.
        """
        from foldwise.auto.controller import INTERRUPTED, AutoController

        summary = AutoController(self.builder.connect_cluster(), time_limit, start_time, allows_pretrained).run_search()
        return summary, summary["ended"] == INTERRUPTED

    def build_features(self, names: Sequence[str]) -> list[Row]:
        """Build the recipes in `names`, or all, and return each one's column count."""
        return self.builder.connect_cluster().build_features(names)

    def run_models(self, names: Sequence[str]) -> list[Row]:
        """Run the models in `names`, or all, and return their leaderboard rows."""
        return leaderboard.build_leaderboard(self.catalog, self.builder.connect_cluster().build_models(names))

    def run_variant(self, base_name: str, overrides: Settings, name: str) -> list[Row]:
        """Write the model `name` as `base_name` with `overrides`, run both, and return their leaderboard rows."""
        variants.write_variant(self.catalog, base_name, overrides, name)
        return self.run_models([base_name, name])

    def run_ensembles(self, names: Sequence[str]) -> list[Row]:
        """Write submissions for `names`, or for all ensembles, and return the full leaderboard."""
        self.builder.connect_cluster().write_submissions(names)
        return self.build_leaderboard()

    def build_leaderboard(self, metric_names: Sequence[str] = (), is_quick: bool = False) -> list[Row]:
        """Rank the current runs, with a column for each of `metric_names`, or the quick screens if `is_quick`."""
        if is_quick:
            return leaderboard.build_quick_leaderboard(self.catalog)
        return leaderboard.build_leaderboard(self.catalog, metric_names=metric_names)

    def build_per_class_leaderboard(self) -> list[Row]:
        """Return each current run's precision and recall for each class."""
        return leaderboard.build_per_class_leaderboard(self.catalog)

    def tune_model(self, name: str, trial_count: int | None, time_limit: float | None, keep_count: int) -> list[Row]:
        """Tune the model `name` for `trial_count` trials or `time_limit` seconds, and rank the best `keep_count`."""
        from foldwise.search.trial_runner import TuningBudget
        from foldwise.search.tuner import Tuner

        budget = TuningBudget(trial_count, time_limit)
        return self.run_models(Tuner(self.builder.connect_cluster(), name).run_study(budget, keep_count))

    def search_crosses(
        self, recipe: str, model: str, set_count: int | None, time_limit: float | None, **sampling: Any
    ) -> list[Row]:
        """Search for feature crosses, and return a row for each selected cross.

        Args:
            recipe: The recipe whose columns are crossed.
            model: The model that scores each set of crosses.
            set_count: The total number of sets to sample. None tries every cross once.
            time_limit: The time limit in seconds, if any.
            sampling: The fields of `CrossSamplingConfig`.
        """
        from foldwise.search.interactions import CrossSamplingConfig, InteractionSearch

        search = InteractionSearch(self.builder.connect_cluster(), recipe, model, CrossSamplingConfig(**sampling))
        return search.run_search(set_count, time_limit).to_records()

    def compute_curve(self, name: str, setting: str, values: Sequence[Any]) -> "ValidationCurve":
        """Score the model `name` with `setting` set to each of `values`."""
        from foldwise.search.curves import ValidationCurve

        python_values = [value.item() if isinstance(value, np.generic) else value for value in values]
        return ValidationCurve(self.builder, name, setting, python_values)

    def compare_runs(self, first: str, second: str, include_slices: bool = True) -> "comparison.Comparison":
        """Compare the runs `first` and `second`, fitting them if needed, and by slice too if `include_slices`."""
        from foldwise.experiments import comparison

        runs = self.builder.require_run(first), self.builder.require_run(second)
        return comparison.compare_runs(self.catalog.competition, (first, second), *runs, include_slices)

    def run_ablation(self, recipe: str, model: str) -> list[Row]:
        """Return the effect on the score of `model` of removing each step of `recipe`."""
        return ablation.run_ablation(self.builder, recipe, model)

    def get_status(self) -> list[Row]:
        """Return each model's and ensemble's state, the reason for it, and its estimated run time."""
        from foldwise.experiments import status

        return status.get_status(self.catalog)

    def restore_run(self, reference: str) -> str:
        """Restore the source files of the run `reference` (NAME@key), and return a line for each file written."""
        return "\n".join(restore.restore_run(self.catalog, reference))

    def plan_cleanup(self) -> "cleanup.CleanupPlan":
        """Return the directories that can be deleted without losing a result."""
        from foldwise.experiments import cleanup

        return cleanup.CleanupPlan.from_catalog(self.catalog)

    def write_report(self, path: FilePath | None) -> tuple[Path, list[str]]:
        """Write the report to `path`, by default `report.html`, and return its path and its findings."""
        from foldwise.report.report import Report

        report_path = Path(path or self.catalog.root / "report.html")
        check_output_path(report_path, self.catalog.competition)
        report = Report(self.builder)
        report.write_html(report_path)
        return report_path, report.findings

    def iter_predictions(
        self, name: str, rows: Table, history: "Table | None" = None, tables: Mapping[str, Table] | None = None
    ) -> "Iterator[pl.DataFrame]":
        """Predict one batch at a time. Each table is a file or a frame.

        Args:
            name: A model or an ensemble.
            rows: The rows to predict.
            history: Newer labelled rows of a forecast.
            tables: New rows of side tables, by name.
        """
        from foldwise.prediction.predictor import BatchPredictor
        from foldwise.prediction.sources import open_file, open_frame, open_new_data

        competition, table = self.catalog.competition, _convert_table(rows)
        source = open_file(table, competition) if isinstance(table, Path) else open_frame(table, competition)
        side_tables = {table_name: _convert_table(side_table) for table_name, side_table in (tables or {}).items()}
        new_data = open_new_data(competition, None if history is None else _convert_table(history), side_tables)
        predictor = BatchPredictor(self.builder, [name])
        predictor.apply_new_data(new_data)
        return predictor.iter_prediction_tables(source)

    def write_predictions(
        self,
        name: str,
        input_path: Path,
        output: Path | IO[bytes],
        history: Path | None = None,
        tables: Mapping[str, Path] | None = None,
    ) -> None:
        """Stream to `output` the CSV of `iter_predictions` for `name`, `input_path`, `history` and `tables`."""
        for path in filter(None, [input_path, history, *(tables or {}).values()]):
            if isinstance(output, Path) and output.exists() and path.exists() and output.samefile(path):
                role = "the file to predict" if path is input_path else "an input file"
                raise FoldwiseError(f"--output={output} is {role}. Choose another output path.")
        self._check_output(output)
        write_csv(self.iter_predictions(name, input_path, history, tables), output)

    def export_bundle(self, name: str, directory: FilePath) -> list[str]:
        """Write the bundle of the model or ensemble `name` to `directory`, and return its requirements."""
        from foldwise.prediction.bundle.exporter import export_bundle

        return export_bundle(self.builder, name, Path(directory))

    def build_folds_table(self) -> "pl.DataFrame":
        """Return each training row's id and fold."""
        from foldwise.experiments.prediction_import import build_folds_table

        return build_folds_table(self.catalog.competition)

    def write_folds(self, output: Path | IO[bytes]) -> None:
        """Write each training row's id and fold to `output` as CSV."""
        self._check_output(output)
        write_csv([self.build_folds_table()], output)

    def import_predictions(self, name: str, oof: FileOrFrame, test: "FileOrFrame | None") -> list[Row]:
        """Store the external predictions `oof` and `test` as the model `name`, and return its leaderboard row."""
        from foldwise.experiments.prediction_import import import_predictions

        import_predictions(self.catalog, name, oof, test)
        unignore_imports(self.catalog.root)
        return self.run_models([name])

    def load_submission_history(self) -> SubmissionHistory:
        """Return the logged submissions."""
        return SubmissionHistory(self.builder)

    def export_submission(self, reference: str, path: FilePath) -> None:
        """Copy the logged submission `reference`, which is NAME or NAME@hash, to `path`."""
        self._check_output(Path(path))
        self.builder.submissions.export_submission(reference, Path(path))

    def create_submitter(self, slug: str | None = None) -> "submitter.Submitter":
        """Return a submitter for the Kaggle competition `slug`, by default the one in competition.toml."""
        from foldwise.experiments import submitter

        return submitter.Submitter(self.builder, slug)

    def _check_output(self, output: Path | IO[bytes]) -> None:
        if isinstance(output, Path):
            check_output_path(output, self.catalog.competition)


def _convert_table(table: Table) -> "Path | pl.DataFrame":
    return Path(table) if isinstance(table, str | PathLike) else convert_to_polars(table)
