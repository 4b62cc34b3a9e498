"""Keying a competition's side tables, and loading them from the store. Each is parsed on its first use."""

from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from foldwise.competition.competition import Competition
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.relations.spec import TableSpec, find_lookup_columns, inherit_read_settings, list_ancestry
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.storage.keys import compute_key

if TYPE_CHECKING:
    from foldwise.competition.relations.table import RelatedTable

# Increment this when the same files and settings would give another table.
_REVISION = 1
# The loaders of one competition share its keys, and its tables, which cache their labels and key vocabularies.
_caches: "WeakKeyDictionary[Competition, tuple[dict[str, str], dict[str, RelatedTable]]]" = WeakKeyDictionary()


class TableLoader:
    """The tables under `[tables]` of `competition`. `specs` has their settings, by name."""

    def __init__(self, competition: Competition) -> None:
        self._competition = competition
        self.specs = competition.spec.tables
        self._keys, self._tables = _caches.setdefault(competition, ({}, {}))

    @property
    def names(self) -> list[str]:
        """The names of the tables, each after its parent."""
        return list(dict.fromkeys(ancestor for name in self.specs for ancestor in list_ancestry(name, self.specs)))

    def get_spec(self, name: str) -> TableSpec:
        """Return the settings of the table `name`."""
        if name not in self.specs:
            hint = suggest_name(name, self.specs) if self.specs else "Declare it there."
            raise FoldwiseError(f"there is no table {name!r} under [tables] in {COMPETITION_FILE}. {hint}")
        return self.specs[name]

    def compute_key(self, name: str) -> str:
        """Return a hash of the files and settings of the table `name` and its ancestors. Nothing is parsed."""
        if name not in self._keys:
            self._keys[name] = self._hash_inputs(name)
        return self._keys[name]

    def _hash_inputs(self, name: str) -> str:
        spec, competition_spec = self.get_spec(name), self._competition.spec
        file_keys = [list(map(self._competition.compute_file_key, paths)) for paths in self._find_files(name)]
        settings = spec.dump_key_settings() | {"path": None, "test": None}
        read_settings = inherit_read_settings(competition_spec.read, spec.read).dump_key_settings()
        # The validation and the forecast name the main rows' time.
        time_settings = competition_spec.validation.dump_key_settings({"scheme", "column", "pattern", "subperiods"})
        forecast_time = competition_spec.forecast and competition_spec.forecast.time
        other_names = [spec.parent, *(table for table, _ in find_lookup_columns(name, self.specs).values())]
        other_keys = list(map(self.compute_key, filter(None, other_names)))
        return compute_key(_REVISION, file_keys, settings, read_settings, time_settings, forecast_time, other_keys)

    def load_table(self, name: str) -> "RelatedTable":
        """Return the table `name`, parsing it and its ancestors unless the store has them."""
        from foldwise.competition.relations.builder import TableBuilder
        from foldwise.competition.relations.table import LookupColumn

        if name not in self._tables:
            spec, key, files = self.get_spec(name), self.compute_key(name), self._find_files(name)
            parent = self.load_table(spec.parent) if spec.parent else None
            lookups = {
                key_name: LookupColumn(self.load_table(table), column)
                for key_name, (table, column) in find_lookup_columns(name, self.specs).items()
            }
            key_lookups = {key_name: lookups[key_name] for key_name in spec.parent_on if key_name in lookups}
            builder = TableBuilder(
                self._competition, name, spec, parent, {}, key_lookups, lookups.get(str(spec.cutoff))
            )
            try:
                self._tables[name] = builder.build_table(key, *files)
            except FoldwiseError as error:
                raise FoldwiseError(f"{COMPETITION_FILE}: tables.{name}: {error}") from None
        return self._tables[name]

    def _find_files(self, name: str) -> tuple[list[Path], list[Path]]:
        spec, context = self.specs[name], f"{COMPETITION_FILE}: tables.{name}"
        paths, test_paths = (
            [path for pattern in patterns for path in self._competition.require_files(pattern, context)]
            for patterns in (spec.path, spec.test)
        )
        return list(dict.fromkeys(paths)), test_paths
