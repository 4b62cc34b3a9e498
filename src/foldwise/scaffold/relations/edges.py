"""Choosing the key on which a side table joins a possible parent."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import combinations

from foldwise.scaffold.relations.column_pairs import ColumnPair, compute_overlap, find_column_pairs
from foldwise.scaffold.relations.names import NameEvidence, is_key_name
from foldwise.scaffold.relations.numeric_times import find_label_notation
from foldwise.scaffold.relations.samples import FileSample, MainSample, TableSample

_MAX_KEY_COLUMN_COUNT = 5
_MAX_PAIR_COUNT = 8
_MIN_JOINT_OVERLAP = 0.3
# A shared column with fewer values is an attribute, such as a gender, unless it is named as a key.
_MIN_ENTITY_COUNT = 50


class Strength(IntEnum):
    """How likely an edge is to be the table's true relation."""

    WEAK = 0  # Rows share only a date, or a number that may count the table's own rows.
    SHARED = 1  # Both tables repeat the key.
    UNIQUE = 2  # The key identifies the rows of one of the tables.


@dataclass(frozen=True)
class Edge:
    """A way to join a side table on the columns `pairs`. `is_lookup` if they identify its rows."""

    pairs: tuple[ColumnPair, ...]
    is_lookup: bool
    strength: Strength

    @property
    def on(self) -> tuple[str, ...]:
        return tuple(pair.name for pair in self.pairs)

    @property
    def parent_on(self) -> tuple[str, ...]:
        return tuple(pair.parent_name for pair in self.pairs)

    @property
    def has_named_key(self) -> bool:
        """Whether both tables have one key name, such as `app_id`, and most of the parent's values have rows."""
        return all(
            pair.evidence == NameEvidence.SAME and is_key_name(pair.name) and pair.coverage > 0.5 for pair in self.pairs
        )

    @property
    def rank(self) -> tuple[float, ...]:
        """A value that is larger for a better edge."""
        has_name = min(pair.evidence for pair in self.pairs) > NameEvidence.NONE
        key_count = max(pair.key_count for pair in self.pairs)
        return self.strength, has_name, key_count, min(pair.coverage for pair in self.pairs)


@dataclass(frozen=True)
class EdgeFinder:
    """Finds the edges between the columns `names` of `sample` and the columns `parent_names` of `parent`."""

    sample: FileSample
    names: list[str]
    parent: TableSample
    parent_names: list[str]

    def find_edges(self) -> list[Edge]:
        """Return the best edge, followed by any others on which the same lookup serves other columns of the parent."""
        pairs = find_column_pairs(self.sample, self.names, self.parent, self.parent_names)
        pairs.sort(key=self._rank_pair, reverse=True)
        certain_pairs = [pair for pair in pairs if not pair.is_doubtful][:_MAX_PAIR_COUNT]
        lookup, child = self._find_lookup(certain_pairs), self._find_child(certain_pairs)
        # A log's own id or timestamp is unique too, and overlaps its parent's by chance.
        if child and child.strength > Strength.WEAK and lookup and self._is_incidental(lookup, child):
            lookup = None
        if lookup and len(lookup.pairs) == 1 and not lookup.pairs[0].is_time:
            others = [pair for pair in certain_pairs if pair.name in lookup.on and pair not in lookup.pairs]
            return [lookup, *(Edge((pair,), True, lookup.strength) for pair in others)]
        doubtful_edges = [Edge((pair,), True, Strength.WEAK) for pair in pairs if pair.is_doubtful]
        return [edge for edge in (lookup, child, *doubtful_edges) if edge][:1]

    def find_entity_edges(self) -> list[Edge]:
        """Return the edges on each of two keys that the parent repeats, such as a user and an item, and on both."""
        pairs = find_column_pairs(self.sample, self.names, self.parent, self.parent_names)
        pairs = [pair for pair in pairs if pair.evidence == NameEvidence.SAME and is_key_name(pair.name)]
        pairs = [pair for pair in pairs if pair.coverage > 0.5 and pair.key_count >= _MIN_ENTITY_COUNT]
        pairs = sorted(pairs, key=lambda pair: -pair.key_count)[:2]
        if len(pairs) < 2 or any(pair.is_time or self.parent.is_unique(pair.parent_name) for pair in pairs):
            return []
        joint = Edge(tuple(pairs), False, Strength.SHARED)
        # If one key determines the other, both together add nothing.
        is_crossed = self.sample.get_joint_keys(joint.on).n_unique() > 1.1 * pairs[0].key_count
        edges = [Edge((pair,), False, Strength.SHARED) for pair in pairs]
        return [*edges, joint] if is_crossed and self._has_joint_overlap(joint) else edges

    def _rank_pair(self, pair: ColumnPair) -> tuple[float, ...]:
        is_main_time = isinstance(self.parent, MainSample) and pair.parent_name in self.parent.time_names
        return pair.evidence, is_main_time, is_key_name(pair.name), round(pair.coverage, 1), pair.key_count

    def _is_incidental(self, lookup: Edge, child: Edge) -> bool:
        if set(child.on) <= set(lookup.on):
            return False
        return all(pair.is_time for pair in lookup.pairs) or lookup.rank[:2] < child.rank[:2]

    def _find_lookup(self, pairs: list[ColumnPair]) -> Edge | None:
        """Return the edge on the fewest of `pairs` that identify the table's rows."""
        for size in range(1, _MAX_KEY_COLUMN_COUNT + 1):
            for subset in combinations(pairs, size):
                edge = Edge(tuple(sorted(subset, key=lambda pair: self.names.index(pair.name))), True, Strength.UNIQUE)
                if len(set(edge.on)) == len(set(edge.parent_on)) == size and self._is_lookup_key(edge):
                    return edge
        return None

    def _is_lookup_key(self, edge: Edge) -> bool:
        if not self.sample.is_unique(*edge.on):
            return False
        if len(edge.pairs) == 1:
            return self.sample.extend(edge.on).is_unique(*edge.on)
        entity_names = [pair.parent_name for pair in edge.pairs if not pair.is_time]
        # With a date, nothing but keys, or one parent row for each entity, means that the table is a log of events.
        has_date, has_only_keys = len(entity_names) < len(edge.pairs), len(edge.on) == len(self.names)
        if has_date and (has_only_keys or (entity_names and self.parent.is_unique(*entity_names))):
            return False
        return self._has_joint_overlap(edge)

    def _find_child(self, pairs: list[ColumnPair]) -> Edge | None:
        entity_pairs = [pair for pair in pairs if self._is_entity(pair)]
        entity_pairs.sort(key=lambda pair: (bool(pair.evidence), pair.key_count), reverse=True)
        for size in range(1, _MAX_KEY_COLUMN_COUNT + 1):
            for subset in combinations(entity_pairs, size):
                edge = Edge(subset, False, Strength.UNIQUE)
                is_distinct = len(set(edge.on)) == len(set(edge.parent_on)) == size
                if (
                    is_distinct
                    and self.parent.is_unique(*edge.parent_on)
                    and (size == 1 or self._has_joint_overlap(edge))
                ):
                    return edge
        if series_pairs := tuple(pair for pair in pairs if self._is_series_key(pair)):
            return Edge(series_pairs, False, Strength.SHARED)
        if entity_pairs:
            return Edge((entity_pairs[0],), False, Strength.SHARED)
        date_pairs = [pair for pair in pairs if self._is_date(pair) and isinstance(self.parent, MainSample)]
        return Edge((date_pairs[0],), False, Strength.WEAK) if date_pairs else None

    def _is_date(self, pair: ColumnPair) -> bool:
        return pair.is_time or bool(find_label_notation(self.sample, pair.name))

    def _is_entity(self, pair: ColumnPair) -> bool:
        """Return whether the values of `pair` name things that rows can belong to, and do not measure them."""
        role = self.sample.get_role(pair.name)
        if self._is_date(pair):
            return False
        if (
            is_key_name(pair.name)
            or is_key_name(pair.parent_name)
            or (role == "category" and pair.key_count >= _MIN_ENTITY_COUNT)
        ):
            return True
        is_whole = not self.sample.get_probe(pair.name).str.contains(r"^-?\d*\.\d").any()
        return is_whole and (
            self._is_series_key(pair) or self.parent.is_unique(pair.parent_name) or self._is_leading_key(pair)
        )

    def _is_leading_key(self, pair: ColumnPair) -> bool:
        return (
            pair.name == self.names[0]
            and pair.evidence == NameEvidence.SAME
            and pair.coverage >= 0.5
            and pair.key_count >= 5
        )

    def _is_series_key(self, pair: ColumnPair) -> bool:
        return isinstance(self.parent, MainSample) and pair.parent_name in self.parent.series_names

    def _has_joint_overlap(self, edge: Edge) -> bool:
        keys = self.sample.extend(edge.on).get_joint_keys(edge.on).drop_nulls().unique()
        parent_keys = self.parent.get_joint_keys(edge.parent_on).drop_nulls().unique()
        return max(compute_overlap(parent_keys, keys), compute_overlap(keys, parent_keys)) >= _MIN_JOINT_OVERLAP
