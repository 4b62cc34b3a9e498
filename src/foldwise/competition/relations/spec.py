"""The settings under [tables.NAME] in competition.toml."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from foldwise.config import Config, NameList, SettingError
from foldwise.errors import suggest_name
from foldwise.readers.spec import ColumnRole, ReadSpec

TableKind = Literal["lookup", "child"]

# The read settings that describe cells. The others describe the layout of the training file.
_INHERITED_READ_SETTINGS = {"encoding", "missing", "time_format"}


class TableSpec(Config):
    """A side table, and its relation to the main table or to another side table."""

    path: NameList = Field(min_length=1)
    """A file, a glob or a list of them. Several files are one table, with the columns of all."""
    test: NameList = []
    """Files whose rows match only test rows, if train and test reuse keys. `path` then matches only training rows."""
    on: NameList = Field(min_length=1)
    """The key columns of this table."""
    parent: str | None = None
    """The table that this one is joined to. By default, the main table."""
    parent_on: NameList = []
    """The parent's names for the columns `on`, if they differ. For the main table, `TABLE.COLUMN` names a column of one
    of its lookups."""
    kind: TableKind | None = None
    """A `lookup` has one row for a key, and a `child` any number. By default, the keys decide."""
    drop_duplicates: bool = False
    """Whether only the first row of each key counts, for a lookup that repeats a few keys by mistake."""
    time: str | bool = True
    """The column that gives each row's time. By default, a child's time column. False if rows are known in advance."""
    cutoff: str | float | bool = True
    """The main table's column that `time` must precede, or `TABLE.COLUMN` of one of its lookups. By default, the main
    row's time. For a relative `time`, the number that it must not exceed, usually 0. False to count every row."""
    reverse: bool = False
    """Whether a larger relative `time` is earlier, as in `days_before`."""
    weight: str | None = None
    """A column that gives each row's quantity."""
    slots: NameList = []
    """Repeated columns, with `*` for their number, such as "part_*". Each filled slot becomes a row."""
    exclude: NameList = []
    """Columns that are not read."""
    columns: dict[str, ColumnRole] = {}
    """The role of any column: number, category, time or text. Other columns' roles are inferred."""
    read: ReadSpec | None = None
    """Keys of `[read]` for this table. `encoding`, `missing` and `time_format` default to the competition's."""

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        if self.parent_on and len(self.parent_on) != len(self.on):
            raise SettingError("parent_on", f"{self.parent_on!r} must have as many columns as on={self.on!r}.")
        if invalid_patterns := [pattern for pattern in self.slots if pattern.count("*") != 1]:
            raise SettingError("slots", f"{invalid_patterns[0]!r} needs one `*`, in place of the slot's number.")
        if isinstance(self.cutoff, float) and not isinstance(self.time, str):
            raise SettingError("time", f"cutoff={self.cutoff:g} needs the name of the column of relative times.")
        if self.reverse and (isinstance(self.cutoff, str) or not isinstance(self.time, str)):
            raise SettingError("reverse", "this applies only to a relative `time`, whose `cutoff` is a number.")
        return self

    def has_same_rows(self, other: "TableSpec") -> bool:
        """Return whether `other` declares the same rows, perhaps with another key or parent."""
        return (self.path, self.test, self.slots) == (other.path, other.test, other.slots)

    @property
    def parent_keys(self) -> list[str]:
        """The parent's key columns."""
        return self.parent_on or self.on


def inherit_read_settings(main_spec: ReadSpec, own_spec: ReadSpec | None) -> ReadSpec:
    """Return the read settings of a side table: `own_spec`, and the settings of `main_spec` that describe cells."""
    own_settings = own_spec.model_dump(exclude_unset=True) if own_spec else {}
    return ReadSpec.model_validate(main_spec.model_dump(include=_INHERITED_READ_SETTINGS) | own_settings)


def list_ancestry(name: str, specs: dict[str, TableSpec]) -> list[str]:
    """Return the tables of `specs` from the one that is joined to the main table down to `name`."""
    names = [name]
    while (parent := specs[names[0]].parent) is not None:
        if parent not in specs:
            hint = f"Omit `parent` for the main table. {suggest_name(parent, specs)}"
            raise SettingError(f"{names[0]}.parent", f"there is no table {parent!r}. {hint}")
        if parent in names:
            raise SettingError(f"{name}.parent", f"these tables form a cycle: {' > '.join([parent, *names])}.")
        names.insert(0, parent)
    return names


def find_lookup_columns(name: str, specs: dict[str, TableSpec]) -> dict[str, tuple[str, str]]:
    """Return the table and the column of each `parent_on` or `cutoff` of the table `name` that is a `TABLE.COLUMN`."""
    spec = specs[name]
    keys = [*(spec.parent_on if spec.parent is None else []), *([spec.cutoff] if isinstance(spec.cutoff, str) else [])]
    parts = {key: key.partition(".") for key in keys}
    return {key: (table, column) for key, (table, _, column) in parts.items() if column and table in specs}


def _validate_tables(specs: dict[str, TableSpec]) -> dict[str, TableSpec]:
    for name in specs:
        if not re.fullmatch(r"[\w-]+", name):
            raise SettingError(name, "a table's name may contain only letters, digits, `_` and `-`.")
        list_ancestry(name, specs)
    for name in specs:
        for key, (table, _) in find_lookup_columns(name, specs).items():
            if any(find_lookup_columns(ancestor, specs) for ancestor in list_ancestry(table, specs)):
                setting = "cutoff" if key == specs[name].cutoff else "parent_on"
                raise SettingError(f"{name}.{setting}", f"{table!r} itself depends on a column of a lookup.")
    return specs


TableSpecs = Annotated[dict[str, TableSpec], AfterValidator(_validate_tables)]
