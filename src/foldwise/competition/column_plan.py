"""Selecting the columns to read, and their types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.spec import CompetitionSpec
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.cell_parser import is_missing
from foldwise.readers.column_types import build_time_type
from foldwise.readers.schema import ColumnType, Schema
from foldwise.readers.schema_inference import infer_schema
from foldwise.readers.spec import ColumnRole
from foldwise.readers.table_file import TableFile
from foldwise.readers.type_sample import sample_for_type_inference
from foldwise.readers.typed_cells import format_cells, is_datetime_type

# The files of "train", "extra" and "test".
PartitionFiles = dict[str, list[TableFile]]


@dataclass(frozen=True)
class ColumnPlan:
    """The columns of a competition's table.

    Attributes:
        schema: The type of each column that is read.
        features: The columns that recipes may use.
        train_only_columns: The columns that are not features only because the test file lacks them.
        past_columns: In a forecast, the columns that are read only to be lagged.
    """

    schema: Schema
    features: list[str]
    train_only_columns: list[str]
    past_columns: list[str]


def get_target_source_columns(spec: CompetitionSpec) -> list[str]:
    """Return the training file's columns that the targets of `spec` are, or are derived from."""
    sources = []
    for name in spec.target:
        sources += spec.parse_derived_target(name).meta.root_names() if name in spec.derive else [name]
    return list(dict.fromkeys(sources))


def plan_columns(
    spec: CompetitionSpec, files: PartitionFiles, has_classes: bool, resampled_columns: frozenset[str] = frozenset()
) -> ColumnPlan:
    """Select the columns to read and infer their types.

    Args:
        spec: The competition's settings.
        files: The files of each partition.
        has_classes: Whether the targets are class labels, which are read verbatim.
        resampled_columns: Columns whose type is inferred from all rows instead of the first.
    """
    train, test = files["train"][0], next(iter(files["test"]), None)
    sources = get_target_source_columns(spec)
    _validate_column_settings(spec, sources, train, test or train)

    metric_columns = [spec.query, spec.event, spec.score_weight if spec.score_weight in train.column_names else None]
    hidden = {*sources, *spec.exclude, spec.weight, *metric_columns[1:]}
    # A single id column is a feature only if it has a declared role, as when it is also the time.
    key_columns = spec.forecast.key_columns if spec.forecast else []
    if spec.single_id_column and train.find_column(spec.single_id_column) not in [*spec.columns, *key_columns]:
        hidden.add(train.find_column(spec.single_id_column))
    if spec.validation.scheme == "file":
        hidden.add(spec.validation.column)
    candidates = [name for name in train.column_names if name not in hidden]
    train_only_columns = [name for name in candidates if test and not test.find_column(name)]
    features = [name for name in candidates if not test or test.find_column(name)]
    past_columns = []
    if forecast := spec.forecast:
        declared_features = dict.fromkeys([*key_columns, *forecast.static, *forecast.known])
        past_names = set(forecast.past)
        features = [name for name in features if name not in past_names and (test or name in declared_features)]
        feature_names = set(features)
        past_columns, train_only_columns = [name for name in candidates if name not in feature_names], []
        for name in declared_features:
            if test and not test.find_column(name) and (name in key_columns or name in candidates):
                raise FoldwiseError(f"{COMPETITION_FILE}: forecast: {test.describe_missing_column(name)}")
    if not features and not spec.tables:
        raise FoldwiseError(f"{train.path.name} has no feature column among {format_names(train.column_names)}.")

    names = [*features, *sources, *spec.columns, spec.weight, spec.validation.column, *metric_columns]
    names += [*key_columns, *past_columns]
    declared_roles = _collect_declared_roles(spec, has_classes)
    roles = {name: declared_roles.get(name) for name in names if name}
    for formatted_name in spec.time_formats:
        roles[formatted_name] = "category"
    sample = sample_for_type_inference(files["train"], spec.read.missing, resampled_columns)
    schema = infer_schema(files["train"], files["extra"] + files["test"], roles, spec.read, sample)
    types = dict(schema.types)
    for formatted_name, time_format in spec.time_formats.items():
        cells = sample[formatted_name]
        types[formatted_name] = build_time_type(format_cells(cells).unique(), time_format)
        if is_datetime_type(cells.type):
            types[formatted_name] = replace(types[formatted_name], is_zoned=bool(getattr(cells.type, "tz", None)))
    # A column that is empty in train is uninformative, so its test values must not cause a parse error.
    for name in resampled_columns.difference(declared_roles).intersection(features):
        if is_missing(format_cells(sample[name]), spec.read.missing).all():
            types[name] = ColumnType("category")
    for name in filter(None, [*sources, spec.weight, *metric_columns[1:]]):
        types[name] = replace(types[name], verbatim=True, accepts_words=False, is_trimmed=False)
    return ColumnPlan(replace(schema, types=types), features, train_only_columns, past_columns)


def _collect_declared_roles(spec: CompetitionSpec, has_classes: bool) -> dict[str, ColumnRole]:
    roles = spec.roles
    roles |= {name: "text" if has_classes else "number" for name in spec.target if name not in spec.derive}
    if spec.weight:
        roles[spec.weight] = "number"
    if spec.query:
        roles[spec.query] = "category"
    return roles


def _validate_column_settings(spec: CompetitionSpec, sources: list[str], train: TableFile, id_file: TableFile) -> None:
    names_by_setting: dict[str, Sequence[str | None]] = {
        "target": sources,
        "exclude": spec.exclude,
        "weight": [spec.weight],
        "query": [spec.query],
        "event": [spec.event],
        "validation.column": [spec.validation.column],
        "columns": list(spec.columns),
    }
    if spec.forecast:
        names_by_setting |= {f"forecast.{key}": names for key, names in spec.forecast.names_by_setting.items()}
    for setting, names in names_by_setting.items():
        for name in filter(None, names):
            if train.find_column(name) != name:
                raise FoldwiseError(f"{COMPETITION_FILE}: {setting}: {train.describe_missing_column(name)}")
    for name in spec.id_columns:
        if not id_file.find_column(name):
            raise FoldwiseError(f"{COMPETITION_FILE}: id: {id_file.describe_missing_column(name)}")
