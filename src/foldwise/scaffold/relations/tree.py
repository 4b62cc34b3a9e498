"""Attaching side tables to the main table and to each other, by their strongest relations first."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import polars as pl

from foldwise.competition.relations.slots import SLOT_COLUMN
from foldwise.config import Settings
from foldwise.scaffold.relations.edges import Edge, EdgeFinder, Strength
from foldwise.scaffold.relations.names import create_table_name, normalize_name
from foldwise.scaffold.relations.samples import MainSample, TableSample
from foldwise.scaffold.relations.sources import Source, split_slots

_MAX_DEPTH = 4


@dataclass(eq=False)
class Node:
    """The table `name`: `source` joined by `edge` to `parent`, which is None for the main table.

    Attributes:
        settings: Its settings under `[tables]` that do not follow from the other attributes.
    """

    name: str
    source: Source
    edge: Edge
    parent: "Node | None"
    settings: Settings = field(default_factory=dict)

    @property
    def path(self) -> list["Node"]:
        """The tables from the one that is joined to the main table down to this one."""
        return [*self.parent.path, self] if self.parent else [self]

    @property
    def is_lookup(self) -> bool:
        return self.edge.is_lookup and not self.source.slots and not self.settings.get("cutoff")

    @property
    def value_names(self) -> list[str]:
        """The columns that are not keys."""
        return [name for name in self.source.column_names if name not in self.edge.on]


class TreeBuilder:
    """Builds the tree of `sources` under `main`. `used_names` cannot name its tables."""

    def __init__(self, main: MainSample, sources: list[Source], used_names: set[str]) -> None:
        self._main, self._sources, self._used_names = main, sources, set(used_names)
        self._pending, self._nodes = list(sources), list[Node]()
        self._find_edges, self._find_bridged_edges = cache(self._search_edges), cache(self._search_bridged_edges)

    def build_nodes(self) -> list[Node]:
        """Return a node for each relation, after its parent. Sources that have no relation are left out."""
        while best := max(self._iter_candidates(), key=_rank_candidate, default=None):
            source, parent, edges = best
            self._pending.remove(source)
            self._attach_source(source, parent, edges)
        self._share_lookups()
        self._add_entity_keys()
        return self._nodes

    def _iter_candidates(self) -> Iterator[tuple[Source, Node | None, list[Edge]]]:
        for source in self._pending:
            for parent in (None, *self._nodes):
                if edges := self._find_edges(source, parent):
                    yield source, parent, edges
            for lookup in self._nodes:
                if edges := self._find_bridged_edges(source, lookup):
                    yield source, None, edges

    def _search_bridged_edges(self, source: Source, lookup: Node) -> list[Edge]:
        """Return an edge whose key has columns of both the main table and `lookup`, such as a date and a station."""
        main, sample, edge = self._main, lookup.source.sample, lookup.edge
        own_names = set(map(normalize_name, source.column_names)).difference(map(normalize_name, main.column_names))
        shared_names = [name for name in lookup.value_names if normalize_name(name) in own_names]
        is_direct = lookup.parent is None and set(edge.parent_on) <= set(main.column_names)
        if not shared_names or not is_direct or not lookup.is_lookup or not sample.is_complete:
            return []
        rows = pl.DataFrame({"key": sample.get_joint_keys(edge.on)}).with_row_index("row").unique("key", keep="first")
        rows = main.get_joint_keys(edge.parent_on).to_frame("key").join(rows, "key", "left", maintain_order="left")
        names = {f"{lookup.name}.{name}": name for name in shared_names if sample.get_role(name) != "time"}
        for name, own_name in names.items():
            main.add_lookup_column(name, sample.get_keys(own_name).gather(rows["row"]))
        edges = EdgeFinder(source.sample, source.column_names, main, [*main.column_names, *names]).find_edges()
        return [edge for edge in edges if edge.is_lookup and 0 < len(names.keys() & edge.parent_on) < len(edge.pairs)]

    def _search_edges(self, source: Source, parent: Node | None) -> list[Edge]:
        sample: TableSample = parent.source.sample if parent else self._main
        # A join on the parent's own key is a join to the grandparent.
        names = parent.value_names if parent else self._main.column_names
        if parent and parent.source.slots:
            names.remove(SLOT_COLUMN)
        if parent and len(parent.path) >= _MAX_DEPTH:
            return []
        edges = EdgeFinder(source.sample, source.column_names, sample, names).find_edges()
        # Two side tables that both repeat a value are unlikely to belong together, unless it is named as a key.
        return [edge for edge in edges if not parent or edge.strength == Strength.UNIQUE or edge.has_named_key]

    def _attach_source(self, source: Source, parent: Node | None, edges: list[Edge]) -> None:
        parts = [source]
        if len(edges) == 1 and edges[0].is_lookup and not (parent and not all(node.is_lookup for node in parent.path)):
            parts = split_slots(source, list(edges[0].on), [other.sample.name for other in self._sources])
        for part in parts:
            for edge in edges:
                # A lookup that serves several columns is named after each, as in `home_team` and `away_team`.
                is_alias = len(edges) > 1 and edge.on != edge.parent_on
                self._add_node(edge.parent_on[0] if is_alias else part.sample.name, part, edge, parent)

    def _share_lookups(self) -> None:
        """Attach each lookup also to the child tables that refer to it, besides its first parent."""
        lookups = {node.source: node for node in self._nodes if node.is_lookup and not node.edge.pairs[0].is_time}
        for parent in [node for node in self._nodes if not node.is_lookup]:
            for source, first_node in lookups.items():
                if first_node.parent is parent or source in (node.source for node in parent.path):
                    continue
                for edge in self._find_edges(source, parent)[:1]:
                    if edge.on == first_node.edge.on and edge.is_lookup and edge.pairs[0].evidence:
                        self._add_node(source.sample.name, source, edge, parent)

    def _add_entity_keys(self) -> None:
        """Attach a log of pairs, such as users and items, on each of its keys and on both."""
        main = self._main
        children = [node for node in self._nodes if not (node.parent or node.edge.is_lookup or main.series_names)]
        for node in children:
            edges = EdgeFinder(
                node.source.sample, node.source.column_names, main, main.column_names
            ).find_entity_edges()
            other_edges = [edge for edge in edges if set(edge.on) != set(node.edge.on)]
            for edge in other_edges if len(other_edges) < len(edges) else []:
                self._add_node("_".join([node.name, "by", *edge.on]), node.source, edge, None)

    def _add_node(self, stem: str, source: Source, edge: Edge, parent: Node | None) -> None:
        name = create_table_name(stem, self._used_names)
        self._used_names.add(name)
        self._nodes.append(Node(name, source, edge, parent))


def _rank_candidate(candidate: tuple[Source, Node | None, list[Edge]]) -> tuple[float, ...]:
    _, parent, edges = candidate
    strength, has_name, *other_ranks = edges[0].rank
    # A table without a parent by name may yet get one by its values.
    return strength, has_name, -len(parent.path) if parent else 0, *other_ranks
