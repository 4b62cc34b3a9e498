"""Predictions made elsewhere. `foldwise import` validates and stores them, and a model file refers to them."""

from pathlib import Path

from foldwise.competition.competition import Competition
from foldwise.errors import FoldwiseError
from foldwise.models.learner import Learner
from foldwise.models.runs import Run, RunPredictions
from foldwise.storage.keys import compute_key
from foldwise.storage.store import read_record

IMPORTED_KIND = "imported"
IMPORTS_DIRECTORY = "imports"


class ImportedPredictions(Learner):
    """The learner of a model whose predictions are loaded, not fitted."""

    predictions: str
    """The name of their directory in `runs/imports`."""

    def prepare(self) -> None:
        raise FoldwiseError("imported predictions have no learner to fit.")

    def load_predictions(self, competition: Competition, run_directory: Path) -> RunPredictions:
        """Return the predictions, which must be for the rows of `competition`. `run_directory` is not written to."""
        directory = competition.store.get_result_directory(IMPORTS_DIRECTORY, self.predictions)
        if not directory.is_dir():
            raise FoldwiseError(f"runs/{IMPORTS_DIRECTORY}/{self.predictions} is missing. Repeat the import.")
        if read_record(directory / "import.json")["rows"] != compute_rows_key(competition):
            raise FoldwiseError("the predictions were made for other folds or other data. Make and import them again.")
        return RunPredictions(Run(directory).read_oof(competition), Run(directory).read_test_predictions())


def compute_rows_key(competition: Competition) -> str:
    """Return a key for what imported predictions depend on: the folds, test files and task of `competition`."""
    test_keys = [competition.compute_file_key(path) for path in competition.files["test"]]
    return compute_key(competition.folds_key, test_keys, competition.target.problem_type.task)
