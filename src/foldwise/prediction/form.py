"""The input form of `foldwise serve`: its fields, and the problems in the values that a user enters."""

from typing import Any

from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.features.levels import count_levels, select_frequent_levels
from foldwise.prediction.sources import open_request
from foldwise.readers.source_parser import SourceParser, TypeMismatchError
from foldwise.readers.table_file import cast_to_strings
from foldwise.storage.columns import Frame
from foldwise.storage.recoder import Recoder

_MAX_CATEGORY_CHOICES = 200
_UNKNOWN_LEVEL = {"severity": "warning", "message": "Not in the training data."}


class InputForm:
    """A field for each of the raw columns `column_names` of `competition`."""

    def __init__(self, competition: Competition, column_names: list[str]) -> None:
        self._competition, self._column_names = competition, column_names
        self._train = train = Frame(competition.raw_columns.columns, competition.table.labeled_frame.rows).select(
            column_names
        )
        self._level_counts = {name: count_levels(train, name) for name in train.names("category")}
        self._recoders = {name: Recoder(train.columns[name]) for name in self._level_counts}

    def describe_form(self) -> Settings:
        """Return the JSON description from which the page builds the form."""
        competition, examples = self._competition, self._read_examples()
        fields = [
            {"name": name, "role": column.role, "example": examples[name], "choices": self._list_choices(name)}
            for name, column in self._train.columns.items()
        ]
        problem_type, classes = competition.target.problem_type, competition.target.classes
        positive = classes[1] if problem_type.predicts_probabilities and not problem_type.has_class_outputs else None
        outputs = {"task": problem_type.task, "probabilities": problem_type.predicts_probabilities}
        return {"title": competition.store.root.name, **outputs, "positive": positive, "fields": fields}

    def find_problems(self, row: dict[str, Any]) -> dict[str, dict[str, str]]:
        """Return a severity and a message for each value of `row` that is invalid, or is a level that train lacks."""
        problems = {}
        for name in self._column_names:
            source = open_request([row], [name], self._competition)
            try:
                [(_, chunks)] = SourceParser(source, self._competition.raw_columns.schema, [name]).iter_chunks()
            except TypeMismatchError:
                is_number = self._train.columns[name].role == "number"
                message = "Not a number." if is_number else "Not a time in the format of the training data."
                problems[name] = {"severity": "error", "message": message}
                continue
            if name in self._recoders and self._is_unknown_level(name, chunks[name]):
                problems[name] = _UNKNOWN_LEVEL
        return problems

    def _is_unknown_level(self, column_name: str, chunk: Any) -> bool:
        code, counts = self._recoders[column_name].recode_column(chunk).data[0], self._level_counts[column_name]
        # Code 0 is a missing value, which every model accepts.
        return bool(code) and (code >= len(counts) or not counts[code])

    def _read_examples(self) -> dict[str, str]:
        """Return the first training row as it is written. A forecast predicts only later rows, so it uses test's."""
        competition = self._competition
        file = competition.open_files("train")[0]
        cells_by_name = dict(file.sample_batch)
        if competition.spec.forecast and competition.has_test:
            test_file = competition.open_files("test")[0]
            test_names = {name: test_file.find_column(name) for name in cells_by_name}
            cells_by_name |= {name: test_file.sample_batch[found] for name, found in test_names.items() if found}
        return {name: cast_to_strings(cells[:1])[0] for name, cells in cells_by_name.items()}

    def _list_choices(self, column_name: str) -> list[str]:
        if column_name not in self._level_counts:
            return []
        codes = select_frequent_levels(self._level_counts[column_name], 1, _MAX_CATEGORY_CHOICES)
        return self._train.columns[column_name].labels().gather(codes).drop_nulls().to_list()
