"""Opening the files that `init` found, and inferring the settings that follow from their formats and layout."""

from pathlib import Path

from foldwise.competition.label_file import LabeledTableFile
from foldwise.competition.sample_rows import SampleRowsFile
from foldwise.config import Settings
from foldwise.readers.column_types import infer_column_type
from foldwise.readers.sample_file import SampleFile
from foldwise.readers.table_file import TableFile, cast_to_strings
from foldwise.scaffold.relations.names import is_key_name
from foldwise.scaffold.sample_ids import infer_sample_id_settings
from foldwise.scaffold.table_catalog import find_first_file, list_setting_names, parse_read_spec

_RANKING_METRIC_PREFIXES = ("ndcg", "map@", "mrr")


def infer_file_settings(files: dict[str, Path], overrides: Settings) -> Settings:
    """Return the settings that the files imply, to be merged under `overrides`.

    Args:
        files: The path of each of "train", "labels", "test" and "sample" that exists.
        overrides: The user's settings.
    """
    train_file = _open_file(files, "train", overrides)
    settings: Settings = {}
    if train_file.list_columns:
        reserved = [*list_setting_names(overrides, "target"), *overrides.get("columns", {})]
        test_file = _open_file(files, "test", overrides) if "test" in files else train_file
        # A list that only train has is a target.
        if names := [name for name in train_file.list_columns if name not in reserved and test_file.find_column(name)]:
            settings["read"] = {"token_sets": names}
    if train_file.target_column:
        settings["target"] = train_file.target_column
    if train_file.query_column and str(overrides.get("metric", "ndcg")).lower().startswith(_RANKING_METRIC_PREFIXES):
        settings |= {"query": train_file.query_column, "metric": "ndcg@10"}
    if "labels" in files:
        settings |= _infer_label_settings(_join_labels(train_file, files, overrides), "test" in files)
    if _is_test_in_sample(files):
        settings |= infer_sample_id_settings(_open_file(files, "sample", overrides), train_file)
    if "test" in files and "labels" not in files and "id" not in settings:
        settings |= _infer_bare_id_settings(train_file, _open_file(files, "test", overrides), _is_test_in_sample(files))
    return settings


def open_competition_files(files: dict[str, Path], settings: Settings) -> dict[str, TableFile]:
    """Open each of "train", "test" and "sample" that exists, with the labels joined to train.

    Args:
        files: The path or glob of each of "train", "labels", "test" and "sample" that exists.
        settings: The user's settings, merged over those of `infer_file_settings`.
    """
    opened = {role: _open_file(files, role, settings) for role in files if role != "labels"}
    id_columns, id_format = list_setting_names(settings, "id"), settings.get("submission", {}).get("id_format")
    if _is_test_in_sample(files) and (id_format or len(id_columns) > 1):
        opened["test"] = SampleRowsFile(opened["sample"], opened["train"], id_columns, id_format)
    if "test" in opened:
        opened["test"].add_implicit_columns(opened["train"].column_names)
    if "labels" in files:
        opened["train"] = _join_labels(opened["train"], files, settings)
    return opened


def _infer_bare_id_settings(train_file: TableFile, test_file: TableFile, is_sample: bool) -> Settings:
    """Return a role for the id if the test rows have no other column. A table needs a feature, even before a join."""
    id_name = train_file.find_column(test_file.column_names[0])
    has_only_id = is_sample or len(test_file.column_names) == 1
    if not id_name or not has_only_id or not cast_to_strings(train_file.sample_batch[id_name]).is_unique().all():
        return {}
    cells, separator = train_file.sample_batch[id_name], train_file.decimal_separator
    role = infer_column_type(id_name, cells, separator, parse_read_spec({}), None).role
    # The only column of a single series is its time.
    is_entity = role == "category" or (role == "number" and is_key_name(id_name))
    return {"id": id_name, "columns": {id_name: "category"}} if is_entity else {}


def _infer_label_settings(train_file: LabeledTableFile, has_test: bool) -> Settings:
    settings: Settings = {}
    if len(train_file.label_columns) == 1:
        settings["target"] = train_file.label_columns[0]
    # With a test file, the sample shows the id.
    if train_file.key_columns and not has_test:
        settings["id"] = train_file.key_columns if len(train_file.key_columns) > 1 else train_file.key_columns[0]
    return settings


def _join_labels(train_file: TableFile, files: dict[str, Path], settings: Settings) -> LabeledTableFile:
    label_file, allowed_columns = _open_file(files, "labels", settings), None
    # With a test file, the other outcomes are excluded for being in train only.
    if "test" not in files and settings.get("target") and not settings.get("derive"):
        keys = ("target", "weight", "score_weight", "event", "query", "exclude")
        allowed_columns = [name for key in keys for name in list_setting_names(settings, key)]
    return LabeledTableFile(train_file, label_file, list_setting_names(settings, "id"), allowed_columns)


def _open_file(files: dict[str, Path], role: str, settings: Settings) -> TableFile:
    read_spec = parse_read_spec(settings)
    if role in ("sample", "labels") or (role == "test" and _is_test_in_sample(files)):
        read_spec = read_spec.auxiliary_file_spec
    file_class = SampleFile if role == "sample" else TableFile
    return file_class(find_first_file(files[role]), read_spec, list_setting_names(settings, "target"))


def _is_test_in_sample(files: dict[str, Path]) -> bool:
    return "sample" in files and files.get("test") == files["sample"]
