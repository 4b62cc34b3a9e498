"""Recognizing a labelled file with train's columns, such as the original dataset of a Playground competition."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.competition.column_plan import get_target_source_columns
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml
from foldwise.errors import FoldwiseError
from foldwise.features.dataset import DatasetBuilder
from foldwise.features.extra_rows import ExtraRows, ExtraSource
from foldwise.readers.column_types import tokenize_column_name
from foldwise.readers.files import get_table_stem, list_table_files
from foldwise.readers.renamed_file import RenamedTableFile
from foldwise.readers.table_file import SAMPLE_ROWS, TableFile, cast_to_strings
from foldwise.scaffold.data_files import format_path_setting

# Such a file holds the labels of the test rows, which no model may train on.
_ANSWER_WORDS = {"test", "answer", "answers", "solution", "solutions", "submission"}
_QUANTILES = np.linspace(0.1, 0.9, 9)
# The mean distance between the deciles of two columns with the same meaning, as a fraction of the range of the deciles.
_MAX_QUANTILE_DISTANCE = 0.1
_MIN_DISTINCT_VALUES = 10
_BASE_MODEL_NAMES = ("lightgbm", "ftrl", "baseline")


@dataclass(frozen=True)
class OriginalFile:
    """A file at `path`, and the value of `extra` that a model reads it with in `setting`."""

    path: Path
    setting: Settings


def find_original_files(competition: Competition, data_path: Path) -> list[OriginalFile]:
    """Return the unused tables in `data_path` that have the target and most features of `competition`."""
    if competition.forecast:
        return []
    used_paths = [*competition.label_files, competition.sample_file]
    used_paths += [path for paths in competition.files.values() for path in paths]
    used_paths = [path.resolve() for path in used_paths if path]
    originals = []
    for path in list_table_files(data_path):
        if path.resolve() in used_paths or _ANSWER_WORDS.intersection(tokenize_column_name(get_table_stem(path))):
            continue
        try:
            new_names = _match_columns(competition, path)
        except FoldwiseError:
            # A fault in a table that no model uses is no reason to refuse the competition.
            continue
        if new_names is not None:
            setting: Settings = {"file": format_path_setting(path, competition.store.root)}
            originals.append(OriginalFile(path, setting | {"rename": new_names} if new_names else setting))
    return originals


def render_extra_models(originals: list[OriginalFile], starter_files: dict[str, str]) -> dict[str, str]:
    """Return a model file for each of `originals`, by path, which extends one of `starter_files`."""
    base_name = next((name for name in _BASE_MODEL_NAMES if f"models/{name}.toml" in starter_files), None)
    base: Settings = {"extends": base_name} if base_name else {"kind": "lightgbm"}
    files = {}
    for number, original in enumerate(originals, 1):
        name = f"{base_name or 'lightgbm'}_extra{number if len(originals) > 1 else ''}"
        files[f"models/{name}.toml"] = format_toml(base | {"extra": original.setting})
    return files


def describe_original_files(originals: list[OriginalFile]) -> dict[str, str]:
    """Return the line of `init`'s summary about `originals`, if there are any, by topic."""
    if not originals:
        return {}
    names = ", ".join(original.path.name for original in originals)
    renames = [f"{old!r} as {new!r}" for item in originals for old, new in item.setting.get("rename", {}).items()]
    line = f"{names}: labelled rows like train's, which the `_extra` model also trains on."
    return {"extra rows": f"{line} By their values, it reads {', '.join(renames)}." if renames else line}


def _match_columns(competition: Competition, path: Path) -> dict[str, str] | None:
    """Return the `rename` under which `path` is read as extra rows, or None if it has no such rows."""
    features = competition.table.features
    file = RenamedTableFile(TableFile(path, competition.spec.read), {}, competition.schema.types)
    shared_names = [name for name in features if file.find_column(name)]
    if not shared_names or not all(map(file.find_column, get_target_source_columns(competition.spec))):
        return None
    new_names = _match_by_distribution(competition, file, [name for name in features if name not in shared_names])
    # A child table may have the target's name and one of two keys.
    if 2 * (len(shared_names) + len(new_names)) <= len(features):
        return None
    # This raises if the cells do not fit the schema, or if a time validation cannot place the rows.
    extra = ExtraRows(ExtraSource([path], new_names, ""), DatasetBuilder(competition))
    return new_names if len(extra.select_training_rows(competition.folds.splits[-1])) else None


def _match_by_distribution(competition: Competition, file: TableFile, missing_names: list[str]) -> dict[str, str]:
    """Pair columns of `file` with numeric `missing_names`, where each is the only one that resembles the other."""
    train_file, frame = competition.open_files("train")[0], competition.table.labeled_frame.spread(SAMPLE_ROWS)
    number_names = [name for name in missing_names if frame.columns[name].role == "number"]
    expected = {name: _compute_deciles(frame.values(name)) for name in number_names}
    pairs = []
    for old_name in (name for name in file.column_names if not train_file.find_column(name)):
        actual = _compute_deciles(
            cast_to_strings(file.sample_batch[old_name]).cast(pl.Float64, strict=False).to_numpy()
        )
        for new_name, deciles in expected.items():
            if np.abs(actual - deciles).mean() < _MAX_QUANTILE_DISTANCE * np.ptp(deciles):
                pairs.append((old_name, new_name))
    old_names, new_names = [old for old, _ in pairs], [new for _, new in pairs]
    return {old: new for old, new in pairs if old_names.count(old) == new_names.count(new) == 1}


def _compute_deciles(values: np.ndarray) -> np.ndarray:
    """Return the deciles of `values`, or NaN if they have too few distinct values to identify a column."""
    values = values[np.isfinite(values)]
    if len(np.unique(values)) < _MIN_DISTINCT_VALUES:
        return np.full(len(_QUANTILES), np.nan)
    return np.quantile(values, _QUANTILES)
