"""A schema: how the cells of every source of a competition's rows become values."""

from dataclasses import dataclass, field
from typing import Any

from foldwise.readers.spec import ColumnRole

# Appended to a time column's name for the hidden column of its instants in UTC.
INSTANTS_SUFFIX = "\0utc"


@dataclass(frozen=True)
class ColumnType:
    """How a column's cells are parsed.

    Attributes:
        role: The type of the parsed values.
        time_format: The format of the cells, if `role` is "time".
        verbatim: Whether the cells are a target or a weight, which is never normalized or approximated.
        first_year: The start of the hundred years that two-digit years denote.
        is_zoned: Whether times state a zone or an offset, so that their instants are stored too.
        is_float32: Whether train holds float32, to which other sources' numbers are rounded.
        is_duration: Whether numbers are seconds, which other sources may write as `H:MM:SS`.
        is_grouped: Whether train writes thousands separators.
        is_trimmed: Whether train's text has no padding, so that other sources' is removed.
        accepts_words: Whether the competition's files may have a few words for a missing number.
        missing_words: The lowercase words that they do have.
        missing_code: The code of a blank in a category. See `SpellingMerger`.
        revisions: The names of the rules that gave any cell another value than format 1 did.
    """

    role: ColumnRole
    time_format: str = "%s"
    verbatim: bool = False
    first_year: int = 1969
    is_zoned: bool = False
    is_float32: bool = False
    is_duration: bool = False
    is_grouped: bool = False
    is_trimmed: bool = False
    accepts_words: bool = False
    missing_words: list[str] = field(default_factory=list)
    missing_code: int = 0
    revisions: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Schema:
    """The reading of a competition's cells, decided from all of its files together.

    Attributes:
        types: The type of each column that is read.
        decimal_separator: The decimal separator of a source whose own numbers allow both.
        delimiter: The delimiter of the file from which `decimal_separator` was taken, if it has one.
        missing_tokens: Additional strings that mean a missing number or time.
        has_recovered_rows: Whether a file has rows or keys that format 1 did not read.
    """

    types: dict[str, ColumnType]
    decimal_separator: str = "."
    delimiter: str | None = None
    missing_tokens: list[str] = field(default_factory=list)
    has_recovered_rows: bool = False

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Schema":
        """Return the schema whose `to_record` gave `record`."""
        types, previous_fields = {}, None
        for name, fields in record["types"].items():
            # The columns of a wide table mostly have the type of their neighbour.
            if fields != previous_fields:
                column_type, previous_fields = ColumnType(**fields), fields
            types[name] = column_type
        return cls(types, **{key: value for key, value in record.items() if key != "types"})

    def to_record(self, omits_defaults: bool = False) -> dict[str, Any]:
        """Return this schema as JSON values. If `omits_defaults`, a wide table's record loads several times faster."""
        defaults = vars(ColumnType("number")) | {"role": None}
        types, previous_type = {}, None
        for name, column_type in self.types.items():
            if column_type is not previous_type:
                items, previous_type = vars(column_type).items(), column_type
                fields = {key: value for key, value in items if not omits_defaults or value != defaults[key]}
            types[name] = fields
        return vars(self) | {"types": types}

    def select_source_names(self, names: set[str]) -> list[str]:
        """Return the columns of a source from which the table's columns `names` are read, in the table's order."""
        return [name for name in self.types if name in names or name + INSTANTS_SUFFIX in names]

    @property
    def revisions(self) -> dict[str, list[str]]:
        """The `revisions` of each column that has any. If this is empty, results stored in format 1 are valid."""
        revisions = {name: column_type.revisions for name, column_type in self.types.items() if column_type.revisions}
        return revisions | {"": ["rows"]} if self.has_recovered_rows else revisions
