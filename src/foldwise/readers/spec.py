"""The settings under [read] in competition.toml."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from foldwise.config import ADDED_AFTER_RELEASE, Config, NameList

ColumnRole = Literal["number", "category", "time", "text"]
SETTING_LOCATION_HINT = "in competition.toml, or with `init --set`"


class ReadSpec(Config):
    """How the train and test files are parsed. Settings that you omit are detected from each file."""

    detects_unicode: ClassVar[bool] = False

    separator: str | None = Field(None, pattern=r"^(?s:.|::)$")
    """The delimiter: one character, or "::". A space stands for any run of spaces."""
    quoting: Annotated[bool | None, ADDED_AFTER_RELEASE] = None
    """Whether a `"` at the start of a cell quotes it. By default it does, unless it would swallow the next rows."""
    header: bool | None = None
    """Whether the first row contains the column names."""
    names: list[str] | None = None
    """Column names that replace the header's. A test file may lack the target columns."""
    skip_rows: int | None = Field(None, ge=0)
    """The number of lines to skip before the header."""
    encoding: str | None = None
    """The text encoding, such as "cp1251". UTF-8, UTF-16 and cp1252, which includes Latin-1, are detected."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator."""
    missing: NameList = []
    """Additional strings that mean a missing number or time."""
    time_format: str | None = None
    """A strftime format to try before the standard ones."""
    file_column: str | None = None
    """The name of a column to add, which contains the name of each row's file."""
    token_sets: Annotated[NameList, ADDED_AFTER_RELEASE] = []
    """Columns of lists, which are read as text in which each item is one token, beside the item's words."""

    @property
    def auxiliary_file_spec(self) -> "ReadSpec":
        """The settings for files other than train and test, which share only the training file's encoding."""
        return _AuxiliaryReadSpec.model_validate({"encoding": self.encoding})


class _AuxiliaryReadSpec(ReadSpec):
    # Side tables often come from another source, so `encoding` applies only to those that are not Unicode.
    detects_unicode: ClassVar[bool] = True
