"""Writing a new workspace."""

import shutil
from collections.abc import Callable
from pathlib import Path

from foldwise.competition.competition import Competition
from foldwise.competition.metrics import get_builtin_metric
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.spec import CompetitionSpec
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.files import list_table_files
from foldwise.readers.shared_readers import share_readers
from foldwise.scaffold.class_inference import infer_classes
from foldwise.scaffold.data_files import find_competition_files, format_path_setting
from foldwise.scaffold.forecast_detection import IrregularRowsError
from foldwise.scaffold.forecast_settings import add_forecast_settings, add_past_columns
from foldwise.scaffold.forecast_summary import describe_forecast, describe_origins
from foldwise.scaffold.inference import SETTINGS_SOURCE, infer_settings
from foldwise.scaffold.leaking_columns import describe_leaking_columns, find_leaking_columns
from foldwise.scaffold.original_files import describe_original_files, find_original_files, render_extra_models
from foldwise.scaffold.ratings import SIDE_FEATURES_RECIPE, build_side_features_recipe
from foldwise.scaffold.relations.inference import infer_tables
from foldwise.scaffold.summary import build_summary
from foldwise.scaffold.table_catalog import list_setting_names
from foldwise.scaffold.templates import render_template_files
from foldwise.scaffold.validation import choose_validation
from foldwise.scaffold.wide.conversion import ConvertedFiles, convert_wide_files
from foldwise.storage.atomic import write_text
from foldwise.storage.store import FORMAT_VERSION, Store
from foldwise.submissions.format_selection import create_submission_format
from foldwise.submissions.formats import SubmissionFormat


def create_workspace(root: Path, data: Path | Callable[[Path], Path], overrides: Settings) -> dict[str, str]:
    """Write a workspace, and return a summary of what was inferred, by topic.

    Args:
        root: The workspace directory. If this call creates it and then fails, it is removed.
        data: The path of the data, or a function that writes the data into a directory and returns its path.
        overrides: Settings of competition.toml that take precedence over inferred ones.
    """
    if (root / COMPETITION_FILE).exists():
        raise FoldwiseError(f"{root} is a workspace already. Edit {COMPETITION_FILE}, or choose another directory.")
    is_new = not root.exists()
    try:
        data_path = data(root / "competition" / "data") if callable(data) else data
        with share_readers():
            return _write_workspace(root, data_path, overrides)
    except BaseException:
        if is_new:
            shutil.rmtree(root, ignore_errors=True)
        raise


def _write_workspace(root: Path, data_path: Path, overrides: Settings) -> dict[str, str]:
    converted = convert_wide_files(data_path, root / "competition" / "data", overrides)
    converted = converted or ConvertedFiles(find_competition_files(data_path, overrides), overrides)
    files, overrides = converted.files, converted.overrides
    path_settings = {role: format_path_setting(path, root) for role, path in files.items()}
    table_overrides = {key: value for key, value in overrides.items() if key not in ("forecast", "tables")}
    settings = infer_settings(files, table_overrides | path_settings)
    user_exclusions = list_setting_names(overrides, "exclude")
    train_only_names = [name for name in settings.get("exclude", []) if name not in user_exclusions]
    # Relative data paths are resolved through this directory.
    (root / "competition").mkdir(parents=True, exist_ok=True)
    default_competition = _create_default_competition(root, settings)
    if classes := infer_classes(default_competition):
        settings["classes"] = classes
        default_competition = _create_default_competition(root, settings)
    submission_format = _create_validated_format(default_competition)
    validation_overrides = overrides.get("validation", {})
    reason = "as specified"
    forecast_obstacle = ""
    try:
        settings = add_forecast_settings(default_competition, settings, overrides)
    except IrregularRowsError as error:
        forecast_obstacle = str(error)
    if "scheme" not in validation_overrides and "forecast" not in settings:
        settings["validation"], reason = choose_validation(default_competition, validation_overrides)
    competition = _create_competition(root, settings)
    leaks = find_leaking_columns(competition)
    if competition.forecast:
        # A column that test leaves blank or constant is still useful when lagged.
        settings, leaks = add_past_columns(settings, list(leaks)), {}
        competition = _create_competition(root, settings)
        reason = describe_origins(competition)
    elif leaks:
        settings["exclude"] = [*competition.spec.exclude, *leaks]
        settings["columns"] = {name: role for name, role in settings["columns"].items() if name not in leaks}
        competition = _create_competition(root, settings)
    if converted.sample_path:
        files = files | {"sample": converted.sample_path}
        settings["sample"] = format_path_setting(converted.sample_path, root)
        settings["submission"] = {"period_columns": True}
        competition = _create_competition(root, settings)
        submission_format = _create_validated_format(competition)
    summary = build_summary(competition, files, reason, "metric" in overrides, submission_format)
    if names := [name for name in train_only_names if name in competition.spec.exclude]:
        summary["set aside"] += f". Absent or empty in test: {format_names(names, 8)}"
    if converted.description:
        summary["converted"] = converted.description
    if competition.forecast:
        # The test rows of a forecast always differ from train in time.
        summary = {topic: line for topic, line in summary.items() if topic != "drift"} | describe_forecast(competition)
    if forecast_obstacle:
        summary["no forecast"] = forecast_obstacle
    if leaks:
        summary["leak"] = describe_leaking_columns(leaks)
    originals = find_original_files(competition, data_path)
    used_paths = [*converted.source_paths, *(original.path for original in originals)]
    settings["tables"], table_summary = infer_tables(competition, data_path, overrides.get("tables", {}), used_paths)
    summary |= describe_original_files(originals) | table_summary

    side_tables = [path for path in list_table_files(data_path) if path not in files.values()]
    recipe = build_side_features_recipe(competition, {path: format_path_setting(path, root) for path in side_tables})
    contents = render_template_files(competition, has_side_features=bool(recipe))
    contents |= render_extra_models(originals, contents)
    if recipe:
        contents[f"features/{SIDE_FEATURES_RECIPE}.toml"] = format_toml(recipe)
    # `[columns]` can be long, so it goes last.
    settings["columns"] = settings.pop("columns")
    settings = {key: value for key, value in settings.items() if value}
    contents[COMPETITION_FILE] = format_toml({"format": FORMAT_VERSION} | settings)
    for name, text in contents.items():
        if not (root / name).exists():
            write_text(root / name, text)
    return summary | {"wrote": ", ".join(name for name in sorted(contents) if name.endswith(".toml"))}


def _create_validated_format(competition: Competition) -> SubmissionFormat | None:
    """Return the submission format if there are test rows. Raise if the sample does not match them."""
    if not competition.has_test:
        return None
    submission_format = create_submission_format(competition)
    submission_format.validate_rows()
    return submission_format


def _create_competition(root: Path, settings: Settings) -> Competition:
    return Competition(Store(root.resolve()), spec=CompetitionSpec.parse_settings(settings, SETTINGS_SOURCE))


def _create_default_competition(root: Path, settings: Settings) -> Competition:
    """Return the competition from which the validation is inferred. A scaled metric needs the `[forecast]` first."""
    metric = settings["metric"]
    if isinstance(metric, str) and get_builtin_metric(metric, "--metric").scale_type:
        metric = "mae"
    return _create_competition(root, settings | {"validation": {}, "metric": metric})
