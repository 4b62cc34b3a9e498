"""Inferring `[tables]` from the files that lie beside a competition's train and test files."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from foldwise.competition.competition import Competition
from foldwise.competition.relations.diagram import draw_diagram
from foldwise.competition.relations.spec import TableSpec, inherit_read_settings
from foldwise.config.settings import Settings, merge_settings
from foldwise.errors import FoldwiseError, format_names
from foldwise.readers.files import find_data_files, list_table_files
from foldwise.readers.table_file import TableFile
from foldwise.scaffold.data_files import format_path_setting
from foldwise.scaffold.relations.checks import TRAIN_ONLY_REASON, TableChecker
from foldwise.scaffold.relations.matches import match_rows
from foldwise.scaffold.relations.names import normalize_name
from foldwise.scaffold.relations.node_settings import format_node_settings, has_separate_test_copy
from foldwise.scaffold.relations.outcomes import OutcomeFinder
from foldwise.scaffold.relations.samples import FileSample, MainSample
from foldwise.scaffold.relations.sources import Source, group_copies, merge_partitions
from foldwise.scaffold.relations.timing import (
    add_lookup_times,
    convert_to_history,
    infer_time_settings,
    is_keyed_on_time,
)
from foldwise.scaffold.relations.tree import Node, TreeBuilder
from foldwise.scaffold.table_catalog import list_setting_names

_MAX_LISTED_FILE_COUNT = 8
_MIN_COPY_COLUMN_FRACTION = 0.8


def infer_tables(
    competition: Competition, data_path: Path, overrides: Settings, ignored_paths: Sequence[Path] = ()
) -> tuple[Settings, dict[str, str]]:
    """Return the `[tables]` settings, and the lines of `init`'s summary about them, by topic.

    Args:
        competition: The competition with all other inferred settings.
        data_path: A directory, an archive or a single table.
        overrides: The user's `[tables]`. One with a `path`, relative to the data, replaces the inference for its files.
        ignored_paths: Files that have another use.
    """
    root, data_directory = competition.store.root, data_path if data_path.is_dir() else data_path.parent
    used_paths = [*sum(competition.files.values(), competition.label_files), competition.sample_file, *ignored_paths]
    overrides = {name: dict(settings) for name, settings in overrides.items()}
    for settings in overrides.values():
        for key in settings.keys() & {"path", "test"}:
            patterns = [data_directory / pattern for pattern in list_setting_names(settings, key)]
            used_paths += [path for pattern in patterns for path in find_data_files(str(pattern), Path())]
            settings[key] = [format_path_setting(pattern, root) for pattern in patterns]
    resolved_paths = {path.resolve() for path in used_paths if path}
    paths = [path for path in list_table_files(data_path) if path.resolve() not in resolved_paths]
    inference = _TableInference(competition, paths, {name for name in overrides if "path" in overrides[name]})
    tables = merge_settings(inference.infer_settings(), overrides)
    summary = {}
    if tables:
        specs = {name: TableSpec.parse_settings(tables[name], "init", f"tables.{name}") for name in tables}
        summary["tables"] = draw_diagram(competition.files["train"][0].name, specs)
    return tables, summary | inference.describe_unused_files()


class _TableInference:
    def __init__(self, competition: Competition, paths: list[Path], used_names: set[str]) -> None:
        self._competition, self._paths, self._used_names = competition, paths, used_names
        self._reasons: dict[Path, str] = {}
        self._declared_paths: set[Path] = set()
        self._statistic_names: list[str] = []

    def infer_settings(self) -> Settings:
        sources = self._open_sources()
        nodes: list[Node] = []
        rejected_sources: list[Source] = []
        candidates = TreeBuilder(self._main, sources, self._used_names).build_nodes() if sources else []
        # Lookups come first, since their dates may cut off the children.
        for node in sorted(candidates, key=lambda node: not all(member.is_lookup for member in node.path)):
            key_tables = {
                name.partition(".")[0] for name in node.edge.parent_on if self._main.get_base_name(name) != name
            }
            if (node.parent and node.parent not in nodes) or key_tables.difference(other.name for other in nodes):
                continue
            if reason := self._complete_node(node):
                self._reasons |= dict.fromkeys(node.source.paths, reason)
                # Rows that record outcomes under one key still do under another.
                if not node.is_lookup and not node.settings.get("cutoff"):
                    rejected_sources.append(node.source)
            else:
                nodes.append(node)
                add_lookup_times(self._main, node)
        nodes = [node for node in nodes if not any(member.source in rejected_sources for member in node.path)]
        self._declared_paths.update(path for node in nodes for path in node.source.paths)

        def format_path(path: Path) -> str:
            return format_path_setting(path, self._competition.store.root)

        return {node.name: format_node_settings(node, nodes, format_path) for node in candidates if node in nodes}

    def describe_unused_files(self) -> dict[str, str]:
        paths, summary = [path for path in self._paths if path not in self._declared_paths], {}
        if clauses := [f"{path.name!r}: {self._reasons[path]}" for path in paths if path in self._reasons]:
            summary["set-aside files"] = f"{'; '.join(clauses)}."
        if self._statistic_names:
            summary["set-aside columns"] = f"{format_names(self._statistic_names)}: computed from the training labels."
        if names := [path.name for path in paths if path not in self._reasons]:
            summary["other files"] = f"{format_names(names, _MAX_LISTED_FILE_COUNT)}: no relation was found."
        return summary

    @cached_property
    def _main(self) -> MainSample:
        return MainSample(self._competition)

    def _open_sources(self) -> list[Source]:
        read_spec = inherit_read_settings(self._competition.spec.read, None)
        time_types = [item for item in self._competition.schema.types.values() if item.role == "time"]
        files, samples = [], []
        # A fault in a file that no recipe may use is no reason to refuse the competition.
        for path in self._paths:
            try:
                file = TableFile(path, read_spec)
            except FoldwiseError:
                continue
            if reason := self._describe_labeled_file(file):
                self._reasons[path] = reason
            elif file.has_header and len(file.column_names) > 1 and "submission" not in path.name.lower():
                files.append(file)
        for name, train_files, test_files in group_copies(files):
            try:
                time_format = time_types[0].time_format if time_types else None
                samples.append(FileSample(name, train_files, test_files, read_spec, time_format))
            except FoldwiseError as error:
                self._reasons |= {file.path: f"cannot be read ({error})" for file in train_files + test_files}
        return list(map(Source, merge_partitions([sample for sample in samples if len(sample)])))

    def _describe_labeled_file(self, file: TableFile) -> str:
        """Return why `file` is no side table, if it has train's own columns with the target."""
        names, main_names = (
            set(map(normalize_name, file.column_names)),
            set(map(normalize_name, self._main.file_columns)),
        )
        has_target = not names.isdisjoint(map(normalize_name, self._main.target_names))
        if has_target and len(names & main_names) >= _MIN_COPY_COLUMN_FRACTION * max(len(names), len(main_names) - 1):
            return "has train's columns, so it may belong under `extra`"
        return ""

    def _complete_node(self, node: Node) -> str:
        """Infer the remaining settings of `node`. Return why it must be set aside, or ""."""
        main = self._main
        if has_separate_test_copy(main, node):
            node.settings["test"] = True
        matches = match_rows(main, node)
        if (
            is_keyed_on_time(main, node)
            and TableChecker(main, node, matches).describe_missing_coverage() == TRAIN_ONLY_REASON
        ):
            convert_to_history(main, node)
            matches = match_rows(main, node)
        if "time" not in node.settings:
            node.settings |= infer_time_settings(main, node, matches)
        checker = TableChecker(main, node, matches)
        if reasons := list(filter(None, [checker.describe_missing_coverage(), checker.describe_leak()])):
            return ", and ".join(reasons)
        outcomes = OutcomeFinder(main, node, matches)
        if reason := outcomes.describe_outcome_rows():
            return reason
        statistic_names = outcomes.list_target_statistics()
        self._statistic_names += [f"{node.name}.{name}" for name in statistic_names]
        reserved_names = {node.settings.get("time"), node.source.weight}
        excluded_names = dict.fromkeys(checker.list_train_only_columns() + statistic_names)
        node.settings["exclude"] = [name for name in excluded_names if name not in reserved_names]
        return ""
