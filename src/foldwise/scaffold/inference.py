"""Inferring the settings of competition.toml, other than `classes` and `[validation]`."""

from pathlib import Path

from foldwise.competition.column_plan import get_target_source_columns
from foldwise.competition.metrics import get_builtin_metric
from foldwise.competition.spec import CompetitionSpec
from foldwise.competition.transposition import describe_transposition
from foldwise.config.settings import Settings, merge_settings
from foldwise.errors import FoldwiseError
from foldwise.readers.files import find_data_files
from foldwise.readers.table_file import TableFile
from foldwise.scaffold.derived_targets import infer_derived_targets
from foldwise.scaffold.file_settings import infer_file_settings, open_competition_files
from foldwise.scaffold.id_inference import SampleLayout, infer_sample_layout
from foldwise.scaffold.metric_inference import infer_metric
from foldwise.scaffold.previews import FilePreviews
from foldwise.scaffold.ratings import infer_rating_column_names
from foldwise.scaffold.table_catalog import list_setting_names, parse_read_spec
from foldwise.scaffold.target_inference import (
    infer_quantiles,
    infer_query,
    infer_survival_columns,
    infer_targets,
    require_numeric_targets,
)

# The prefix of validation errors, in place of a file name.
SETTINGS_SOURCE = "init"

# The settings that imply a problem type, and its usual metric.
_DEFAULT_METRICS = {"query": "ndcg@10", "event": "concordance", "quantiles": "pinball"}


def infer_settings(files: dict[str, Path], overrides: Settings) -> Settings:
    """Return `overrides` completed with the id, target, problem type, metric, excluded columns and column roles.

    Args:
        files: The path of each of "train", "labels", "test" and "sample" that exists.
        overrides: The user's settings, including a path setting for each of `files`.
    """
    overrides = _name_rating_columns(files["train"], overrides)
    overrides = merge_settings(infer_file_settings(files, overrides), overrides)
    previews = FilePreviews(open_competition_files(files, overrides), parse_read_spec(overrides))
    id_format = overrides.get("submission", {}).get("id_format")
    layout = infer_sample_layout(previews, list_setting_names(overrides, "id"), id_format)
    targets, problem_settings = _infer_problem(previews, layout, overrides)
    id_columns = [name for name in layout.id_columns if name not in targets]
    id_name = id_columns[0] if len(id_columns) == 1 else None
    has_one_target = len(targets) == 1 and not problem_settings
    entity_roles = previews.infer_entity_roles(id_name, targets[0]) if has_one_target else {}

    settings = {role: overrides[role] for role in files}
    settings["id"] = id_name or id_columns or None
    settings["target"] = targets[0] if len(targets) == 1 else targets
    settings["metric"] = overrides.get("metric") or next(map(_DEFAULT_METRICS.get, problem_settings), None)
    if not settings["metric"]:
        _require_columns(previews, targets)
        settings["metric"] = infer_metric(previews, layout, targets, bool(entity_roles))
    settings |= problem_settings
    if not problem_settings and "derive" not in overrides and isinstance(settings["metric"], str):
        require_numeric_targets(previews, targets, settings["metric"], "classes" in overrides)
        settings |= infer_derived_targets(previews, targets, settings["metric"].lower())
    if layout.id_format:
        settings["submission"] = {"id_format": layout.id_format}
    spec_settings = merge_settings(overrides, settings)
    if isinstance(validation := overrides.get("validation"), dict) and "scheme" not in validation:
        # Which fold counts are valid depends on the scheme, which is inferred later.
        spec_settings["validation"] = {key: value for key, value in validation.items() if key != "folds"}
    spec = CompetitionSpec.parse_settings(spec_settings, SETTINGS_SOURCE)
    # The inner merge puts the inferred keys first in the file.
    return merge_settings(merge_settings(settings, overrides), settings | _infer_columns(previews, spec, entity_roles))


def _name_rating_columns(train_path: Path, overrides: Settings) -> Settings:
    """Return `overrides` with the column names of a ratings file that has no header."""
    read_spec, train_paths = parse_read_spec(overrides), find_data_files(str(train_path), Path())
    if train_paths and not read_spec.names and set(list_setting_names(overrides, "target")) <= {"rating"}:
        header = infer_rating_column_names(TableFile(train_paths[0], read_spec))
        if header:
            return merge_settings(overrides, {"read": {"names": header}, "target": "rating"})
    return overrides


def _infer_problem(previews: FilePreviews, layout: SampleLayout, overrides: Settings) -> tuple[list[str], Settings]:
    """Return the targets, and those of `query`, `event` and `quantiles` that apply."""
    metric_name = str(overrides.get("metric", "")).lower()
    targets, event = list_setting_names(overrides, "target"), overrides.get("event")
    if event or metric_name in ("", "concordance"):
        targets, event = infer_survival_columns(previews, targets, event, bool(event or metric_name))
    query, quantiles = overrides.get("query"), overrides.get("quantiles")
    is_ranking_metric = metric_name.startswith(("ndcg", "map@", "mrr"))
    if is_ranking_metric or not metric_name or not isinstance(overrides["metric"], str):
        query = query or layout.query
    reserved_names = {*layout.id_columns, query, event, overrides.get("weight"), overrides.get("score_weight")}
    targets = targets or infer_targets(previews, layout, reserved_names, metric_name)
    if "derive" not in overrides:
        _require_columns(previews, targets)
        if not query and is_ranking_metric:
            query = infer_query(previews, layout, targets)
        has_several_outputs = len(layout.long_outputs or layout.value_columns) > 1
        if not quantiles and (metric_name == "pinball" or (not metric_name and has_several_outputs)):
            quantiles = infer_quantiles(previews, layout, targets)
    settings = {"event": event, "quantiles": quantiles, "query": query}
    return targets, {key: value for key, value in settings.items() if value}


def _require_columns(previews: FilePreviews, targets: list[str]) -> None:
    for name in targets:
        if name not in previews.train_file.column_names:
            hint = describe_transposition(previews.train_file, [name])
            raise FoldwiseError(previews.train_file.describe_missing_column(name) + hint)


def _infer_columns(previews: FilePreviews, spec: CompetitionSpec, entity_roles: dict[str, str]) -> Settings:
    """Return the `exclude` and `columns` settings."""
    reserved = {*get_target_source_columns(spec), spec.weight, spec.event}
    unusable = dict.fromkeys([*spec.exclude, *previews.find_train_only_columns()])
    feature_names = [name for name in previews.train_file.column_names if name not in reserved and name not in unusable]
    roles = previews.infer_column_roles(feature_names, spec.columns)
    metric = get_builtin_metric(spec.metric, "--metric") if isinstance(spec.metric, str) else None
    # `columns` and `roles` differ if the user has named a user or item column.
    if metric and metric.loss in ("rmse", "mae") and spec.columns == spec.roles:
        roles |= {name: role for name, role in entity_roles.items() if name in roles and name not in spec.columns}
    keys = {*spec.columns, *map(previews.train_file.find_column, spec.id_columns), spec.query}
    roles |= dict.fromkeys(previews.find_phrase_columns(roles, keys), "text")
    # "number" is the default role, and a single id is a feature only if it has a role.
    id_column = spec.single_id_column and previews.train_file.find_column(spec.single_id_column)
    columns = {name: role for name, role in roles.items() if role == "time" or (role != "number" and name != id_column)}
    # An id that is the only column is the time of a single series.
    if id_column and id_column in roles and (len(roles) == 1 or _has_repeated_test_values(previews, id_column)):
        columns[id_column] = roles[id_column]
    return {"exclude": [name for name in unusable if name not in reserved], "columns": columns}


def _has_repeated_test_values(previews: FilePreviews, name: str) -> bool:
    """Return whether the column `name` describes test rows more than it identifies them, as a store does."""
    test_name = previews.test_file and previews.test_file.find_column(name)
    if not test_name:
        return False
    values = previews.get_head("test", test_name)
    return values.n_unique() <= len(values) / 2
