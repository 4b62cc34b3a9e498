"""The settings in `competition/competition.toml`."""

from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from foldwise.competition.expressions import parse_sql_expression
from foldwise.competition.forecast.spec import FORECAST_SCHEME, ForecastSpec
from foldwise.competition.metrics import CustomMetricSpec
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.relations.spec import TableSpecs
from foldwise.competition.splitters import get_splitter_class
from foldwise.competition.submission_spec import SubmissionSpec
from foldwise.competition.validation_spec import ValidationSpec
from foldwise.config import ADDED_AFTER_RELEASE, Config, NameList, SettingError, Settings
from foldwise.readers.spec import ColumnRole, ReadSpec
from foldwise.storage.store import FORMAT_VERSION, check_format_version
from foldwise.utils.lazy_imports import pl

DeclaredRole = Literal[ColumnRole, "user", "item"]


class CompetitionSpec(Config):
    """Paths are relative to this file."""

    format: int = Field(FORMAT_VERSION, ge=1)
    """The version of the workspace format. A version newer than this release supports is an error."""
    train: str
    """The training data: a file or a glob."""
    test: str | None = None
    """The test data. Without it, models are scored but no submission is written."""
    sample: str | None = None
    """The sample submission, whose columns and row order are copied."""
    kaggle: str | None = None
    """The competition's slug on Kaggle, for `submit`."""
    extra: NameList = []
    """Additional labelled files, which are used for training but never scored."""
    labels: Annotated[str | None, ADDED_AFTER_RELEASE] = None
    """A file that holds the targets, which is joined to the training data on the id."""
    id: str | list[str] | None = None
    """The column that identifies each test row, or several, which stay features. Without it, rows are numbered."""
    target: NameList = Field(min_length=1)
    """The target column, or a list of them."""
    metric: CustomMetricSpec | str
    """The name of a built-in metric, or a table that defines a custom one."""
    classes: list[str | int] | None = None
    """The class labels in order, by default sorted. The second of two is the positive class."""
    exclude: NameList = []
    """Columns that no recipe may use."""
    weight: str | None = None
    """A column of training weights. It does not weight scores."""
    score_weight: Annotated[str | None, ADDED_AFTER_RELEASE] = None
    """A column, or a SQL expression, that weights each row in the metric."""
    query: Annotated[str | None, ADDED_AFTER_RELEASE] = None
    """For ranking, the column that groups the rows which are ranked against each other."""
    event: Annotated[str | None, ADDED_AFTER_RELEASE] = None
    """For survival, the column that is 1 if the target time was observed, and 0 if it was censored."""
    quantiles: Annotated[list[float] | None, ADDED_AFTER_RELEASE] = None
    """The quantiles of the target to predict, in increasing order and strictly between 0 and 1."""
    derive: dict[str, str] = {}
    """Targets computed by SQL expressions, such as `popular = "shares > 1400"`. Their source columns are excluded."""
    read: ReadSpec = Field(default_factory=lambda: ReadSpec.model_validate({}))
    forecast: Annotated[ForecastSpec | None, ADDED_AFTER_RELEASE] = None
    validation: ValidationSpec = Field(default_factory=lambda: ValidationSpec.model_validate({}))
    submission: Annotated[SubmissionSpec, ADDED_AFTER_RELEASE] = Field(
        default_factory=lambda: SubmissionSpec.model_validate({})
    )
    columns: dict[str, DeclaredRole] = {}
    """The role of any column: number, category, time, text, user or item. Other columns' roles are inferred."""
    tables: Annotated[TableSpecs, ADDED_AFTER_RELEASE] = {}
    """The side tables, each as `[tables.NAME]`."""

    @classmethod
    def parse_settings(cls, data: Settings, source: str, key_prefix: str = "") -> Self:
        # Checked first, since a newer format's keys would be reported as unknown.
        check_format_version(data.get("format"), source)
        return super().parse_settings(data, source, key_prefix)

    @field_validator("id", mode="before")
    @classmethod
    def _normalize_id(cls, value: object) -> object:
        if not isinstance(value, list):
            return value
        if len(value) != len(set(map(str, value))):
            raise ValueError(f"{value!r} repeats a column.")
        # A list of one column has the same key as the column's name.
        return value if len(value) > 1 else next(iter(value), None)

    @field_validator("quantiles")
    @classmethod
    def _validate_quantiles(cls, quantiles: list[float] | None) -> list[float] | None:
        if quantiles is None:
            return None
        if not quantiles or quantiles != sorted(set(quantiles)) or quantiles[0] <= 0 or quantiles[-1] >= 1:
            raise ValueError(f"{quantiles!r} must increase, strictly between 0 and 1.")
        return quantiles

    @field_validator("validation")
    @classmethod
    def _validate_scheme_settings(cls, validation: ValidationSpec, info: ValidationInfo) -> ValidationSpec:
        if "forecast" not in info.data:
            return validation
        if info.data["forecast"]:
            unused_keys = validation.model_fields_set - {"folds", "seed"}
            if unused_keys := unused_keys - ({"scheme"} if validation.scheme == FORECAST_SCHEME else set()):
                raise SettingError(min(unused_keys), "[forecast] decides the folds. Remove this key, or [forecast].")
        elif validation.scheme == FORECAST_SCHEME:
            raise SettingError("scheme", f"{FORECAST_SCHEME!r} needs a [forecast] table.")
        else:
            get_splitter_class("kfold" if validation.scheme is None else validation.scheme).validate_spec(validation)
        return validation

    @model_validator(mode="after")
    def _validate_entity_roles(self) -> Self:
        for role in ("user", "item"):
            if list(self.columns.values()).count(role) > 1:
                raise ValueError(f"columns: only one column may have the role {role!r}.")
        return self

    @property
    def id_columns(self) -> list[str]:
        """The columns of `id`: none, one or several."""
        return [self.id] if isinstance(self.id, str) and self.id else list(self.id or [])

    @property
    def single_id_column(self) -> str | None:
        """The id if it is one column, which is then not a feature. None for a composite id."""
        return self.id or None if isinstance(self.id, str) else None

    @property
    def roles(self) -> dict[str, ColumnRole]:
        """The declared roles, with "user" and "item" mapped to "category"."""
        return {name: "category" if role == "user" or role == "item" else role for name, role in self.columns.items()}

    @property
    def time_formats(self) -> dict[str, str]:
        """The strftime format of the column that `validation.format` or `forecast.format` applies to, if any."""
        if self.forecast:
            return {self.forecast.time[0]: self.forecast.format} if self.forecast.format else {}
        validation = self.validation
        return {validation.column: validation.format} if validation.column and validation.format else {}

    def parse_derived_target(self, name: str) -> "pl.Expr":
        """Return the expression for the target `name` under `derive`."""
        return parse_sql_expression(self.derive[name], f"{COMPETITION_FILE}: derive.{name}")
