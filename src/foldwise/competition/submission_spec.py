"""The settings in the `[submission]` table of `competition/competition.toml`."""

from string import Formatter
from typing import Annotated

from pydantic import field_validator

from foldwise.config import ADDED_AFTER_RELEASE, Config

# The field of `id_format` that stands for a class, a target or a quantile.
OUTPUT_FIELD = "output"


class SubmissionSpec(Config):
    """How test rows appear in the sample submission."""

    id_format: str | None = None
    """How the sample's id is joined from test columns, such as `"{Store}_{Dept}_{Date}"`. `{output}` stands for the
    class, target or quantile, if the sample has a row for each."""
    labels: list[str | int] | None = None
    """The label to submit for each class, in the order of `classes`. By default, the sample's spelling is followed."""
    period_columns: Annotated[bool, ADDED_AFTER_RELEASE] = False
    """Whether a forecast's sample has a row for each series and a column for each period, such as `id,F1,...,F28`."""

    @field_validator("id_format")
    @classmethod
    def _validate_id_format(cls, id_format: str | None) -> str | None:
        if id_format is not None:
            fields = [field for field in Formatter().parse(id_format) if field[1] is not None]
            if not fields or any(not name or format_spec or conversion for _, name, format_spec, conversion in fields):
                raise ValueError(f"{id_format!r} must name columns in braces, such as '{{Store}}_{{Date}}'.")
        return id_format

    @property
    def has_output_field(self) -> bool:
        """Whether `id_format` has the field `{output}`."""
        return any(name == OUTPUT_FIELD for _, name, _, _ in Formatter().parse(self.id_format or ""))

    @property
    def id_format_columns(self) -> list[str]:
        """The test columns that `id_format` names, in order."""
        return [name for _, name, _, _ in Formatter().parse(self.id_format or "") if name and name != OUTPUT_FIELD]
