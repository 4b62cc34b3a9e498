"""Writing an inferred relation as the settings of `[tables.NAME]`."""

import os
from collections.abc import Callable
from pathlib import Path

import polars as pl

from foldwise.config import Settings
from foldwise.readers.files import find_data_files
from foldwise.scaffold.relations.samples import MainSample, TableSample
from foldwise.scaffold.relations.tree import Node


def has_separate_test_copy(main: MainSample, node: Node) -> bool:
    """Return whether the train and test copies of `node` reuse keys, so that each may match only its own rows."""
    sample, edge = node.source.sample, node.edge
    if not sample.test_files or (node.parent and not node.parent.settings.get("test")):
        return False
    parent: TableSample = node.parent.source.sample if node.parent else main
    if parent.is_unique(*edge.parent_on) or edge.is_lookup:
        return _has_shared_keys(parent, edge.parent_on) or _has_shared_keys(sample, edge.on)
    # An entity's history continues in the test copy, unless that repeats it.
    return _has_shared_keys(sample, tuple(sample.column_names[:8]))


def format_node_settings(node: Node, nodes: list[Node], format_path: Callable[[Path], str]) -> Settings:
    """Return the settings of `node`, one of `nodes`. `format_path` writes a path for competition.toml."""
    source, sample, edge, inferred = node.source, node.source.sample, node.edge, dict(node.settings)
    paths, test_paths = [file.path for file in sample.files], [file.path for file in sample.test_files]
    if not inferred.pop("test", False):
        paths, test_paths = paths + test_paths, []
    # The first rows cannot prove that a key is unique, so the kind is then left to the parser.
    keys = sample.extend(edge.on) if node.is_lookup else sample
    is_certain = node.is_lookup and keys.is_complete and keys.is_unique(*edge.on)
    has_duplicates = is_certain and (
        keys.get_unique_fraction(edge.on) < 1 or (not test_paths and _has_shared_keys(keys, edge.on))
    )
    key_names = [name for other in nodes if other.parent is node for name in other.edge.parent_on]
    settings = {
        "path": _format_paths(paths, format_path),
        "test": _format_paths(test_paths, format_path),
        "parent": node.parent and node.parent.name,
        "on": _unwrap_list(list(edge.on)),
        "parent_on": edge.parent_on != edge.on and _unwrap_list(list(edge.parent_on)),
        "kind": is_certain and "lookup" if node.is_lookup else "child",
        "drop_duplicates": has_duplicates,
        "slots": source.slots,
        "weight": source.weight,
        "exclude": source.exclude + inferred.pop("exclude", []),
    }
    # A key of integers is no quantity.
    roles = {name: "category" for name in key_names if sample.get_role(name) == "number"}
    # With the same roles, the tables of one file are parsed once.
    other_keys = (pair for other in nodes if other.source is source for pair in other.edge.pairs)
    roles |= {pair.name: "category" for pair in other_keys if pair.name not in edge.on and not pair.is_time}
    return {key: value for key, value in settings.items() if value} | inferred | ({"columns": roles} if roles else {})


def _has_shared_keys(sample: TableSample, names: tuple[str, ...]) -> bool:
    keys = pl.DataFrame({name: sample.get_keys(name) for name in names}).hash_rows()
    return keys.filter(sample.is_test).is_in(keys.filter(~sample.is_test).implode()).any()


def _format_paths(paths: list[Path], format_path: Callable[[Path], str]) -> str | list[str]:
    if len(paths) > 2:
        prefix = os.path.commonprefix([path.name for path in paths])  # noqa: RUF071 (these are names, not paths)
        pattern = paths[0].with_name(f"{prefix}*{paths[0].suffix}")
        if find_data_files(str(pattern), Path()) == paths:
            return format_path(pattern)
    return _unwrap_list(list(map(format_path, paths)))


def _unwrap_list(names: list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else names
