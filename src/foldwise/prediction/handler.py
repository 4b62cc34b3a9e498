"""Converting JSON rows to JSON predictions."""

import threading
from typing import Any

import polars as pl

from foldwise.config import Settings
from foldwise.errors import FoldwiseError, format_names
from foldwise.features.new_data import NewData
from foldwise.prediction.form import InputForm
from foldwise.prediction.predictor import BatchPredictor
from foldwise.prediction.sources import open_request

_MAX_REQUEST_ROWS = 10_000


class PredictionHandler:
    """Answers decoded JSON requests with `predictor`. It is thread-safe.

    Attributes:
        form_schema: The JSON description of the page's input form.
    """

    def __init__(self, predictor: BatchPredictor) -> None:
        self._predictor = predictor
        predictor.apply_new_data(NewData())
        self._lock = threading.Lock()
        self._form = InputForm(predictor.competition, predictor.input_column_names)
        self.form_schema = self._form.describe_form()
        # A warm-up request loads the models and kernels. A forecast without a test file has no row that it can predict.
        if predictor.competition.has_test or not predictor.competition.spec.forecast:
            self.handle_request({field["name"]: field["example"] for field in self.form_schema["fields"]})

    def handle_request(self, request: Any) -> Any:
        """Return the predictions by run name if `request` is one row, or a list of them if it is a list of rows."""
        rows, competition = self._validate_rows(request), self._predictor.competition
        source, target = open_request(rows, self._predictor.input_column_names, competition), competition.target
        results: list[Settings] = [{} for _ in rows]
        start = 0
        with self._lock:
            for _, predictions in self._predictor.predict_batches(source):
                for name, values in predictions.items():
                    cells = pl.DataFrame(self._predictor.format_predictions(name, values)).to_dicts()
                    for index, outputs in enumerate(target.to_label_scale(values).tolist()):
                        named_outputs = dict(zip(target.output_names, outputs, strict=True))
                        results[start + index][name] = {"prediction": cells[index], "values": named_outputs}
                start += len(values)
        return results if isinstance(request, list) else results[0]

    def check_fields(self, request: Any) -> Any:
        """Return the problem with each field of the first row of `request` that has one, by column name."""
        with self._lock:
            return self._form.find_problems(self._validate_rows(request)[0])

    def _validate_rows(self, request: Any) -> list[Settings]:
        rows, names = request if isinstance(request, list) else [request], self._predictor.input_column_names
        if not 0 < len(rows) <= _MAX_REQUEST_ROWS or not all(isinstance(row, dict) for row in rows):
            raise FoldwiseError(f"Send an object of values by column, or a list of 1 to {_MAX_REQUEST_ROWS:,} of them.")
        if missing := format_names([name for name in names if not all(name in row for row in rows)], 20):
            raise FoldwiseError(f"The request lacks the columns {missing}. Send null for a missing value.")
        return rows
