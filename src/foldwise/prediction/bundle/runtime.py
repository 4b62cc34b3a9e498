"""Loading a bundle and predicting with it. Nothing here fits a model or writes into the bundle."""

import pickle
import sys
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from foldwise.errors import FoldwiseError
from foldwise.features.new_data import NewData
from foldwise.prediction.bundle import layout
from foldwise.prediction.bundle.changed_inputs import open_changed_inputs
from foldwise.prediction.bundle.detached_competition import DetachedCompetition
from foldwise.prediction.csv_output import write_csv
from foldwise.prediction.predictor import BatchPredictor
from foldwise.readers.files import find_data_files, list_table_files
from foldwise.storage.store import read_record


class _BundleUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], model_directory: Path) -> None:
        super().__init__(file)
        self._model_directory = model_directory

    def persistent_load(self, relative_path: str) -> Path:
        return self._model_directory / relative_path


class Bundle:
    """The model or ensemble that `export` wrote into `directory`."""

    def __init__(self, directory: Path) -> None:
        self.model_directory = directory.resolve() / layout.MODEL_DIRECTORY
        self._manifest = manifest = read_record(self.model_directory / layout.MANIFEST_FILE)
        if manifest["has_bytecode"] and manifest["python"] != get_python_version():
            raise FoldwiseError(
                f"The bundle holds a lambda or a local function, so it needs Python {manifest['python']}, not "
                f"{get_python_version()}. Fit and export it under this version, or use module-level functions."
            )
        for code in self._load_pickle(layout.USER_CODE_FILE):
            code.load()
        self.predictor: BatchPredictor = self._load_pickle(layout.PREDICTOR_FILE)
        assert isinstance(self.predictor.competition, DetachedCompetition)
        self.competition = self.predictor.competition

    def write_predictions(self, input_path: Path, output_path: Path, new_data: NewData) -> None:
        """Write the predictions for `input_path` to `output_path`, using the history and tables in `new_data`.

        A file is predicted in batches, in its own row order. A directory, or an archive of several tables, holds a
        competition's files, and gives the submission for its test file.
        """
        competition, predictor = self.competition, self.predictor
        if input_path.is_dir() or (input_path.is_file() and len(list_table_files(input_path)) > 1):
            self._attach_directory(input_path, output_path)
            found = open_changed_inputs(competition, input_path, self._manifest["input_digests"])
            new_data = NewData(new_data.history or found.history, found.tables | new_data.tables)
        else:
            competition.files = {"test": [input_path]}
        predictor.apply_new_data(new_data)
        if competition.sample_file:
            submission = self.build_submission(self.predict_test_rows())
            write_csv([submission], output_path, predictor.submission_format.sample.has_header)
        else:
            write_csv(
                chain.from_iterable(map(predictor.iter_prediction_tables, competition.open_files("test"))), output_path
            )

    def predict_test_rows(self) -> np.ndarray:
        """Return the probabilities or values for the test files that are attached to `competition`."""
        name, batches = self._manifest["name"], []
        for source in self.competition.open_files("test"):
            batches += [predictions[name] for _, predictions in self.predictor.predict_batches(source)]
        if not batches:
            raise FoldwiseError(f"{self.competition.files['test'][0].name} has no rows.")
        return np.concatenate(batches)

    def build_submission(self, predictions: np.ndarray) -> pl.DataFrame:
        """Return the attached sample submission, filled with the test `predictions`."""
        from foldwise.submissions.format_selection import create_submission_format

        self.competition.set_test_row_count(len(predictions))
        submission_format = self.predictor.submission_format = create_submission_format(self.competition)
        return submission_format.build_submission(predictions, self.predictor.decision_rules[self._manifest["name"]])

    def _attach_directory(self, data_directory: Path, output_path: Path) -> None:
        competition = self.competition
        competition.attach_test_files(data_directory)
        if not competition.has_test:
            problem = f"There is no file {self._manifest['test_name']} in {data_directory}."
            raise FoldwiseError(f"{problem} Pass the file to predict instead.")
        spec = competition.spec
        patterns = [spec.train, spec.test, spec.sample, spec.labels]
        patterns += [pattern for table in spec.tables.values() for pattern in table.path + table.test]
        if any(
            output_path in find_data_files(text, competition.directory, data_directory) for text in patterns if text
        ):
            raise FoldwiseError(f"output={output_path} is an input file. Choose another output path.")

    def _load_pickle(self, file_name: str) -> Any:
        with (self.model_directory / file_name).open("rb") as file:
            try:
                return _BundleUnpickler(file, self.model_directory).load()
            except ModuleNotFoundError:
                raise
            except (pickle.UnpicklingError, EOFError, ImportError, AttributeError, ValueError, TypeError) as error:
                cause = f"is damaged, or needs the library versions in {layout.REQUIREMENTS_FILE}"
                raise FoldwiseError(f"{self.model_directory / file_name} {cause} ({error}).") from error


def get_python_version() -> str:
    """Return the major and minor version of this interpreter, such as "3.12"."""
    return f"{sys.version_info.major}.{sys.version_info.minor}"
