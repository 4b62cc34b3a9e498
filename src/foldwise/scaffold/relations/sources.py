"""Grouping the files beside train into tables: copies for train and test, partitions of one key, and slots."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.competition.relations.slots import SlotRowsFile, get_slot_column_name
from foldwise.readers.column_types import tokenize_column_name
from foldwise.readers.files import get_table_stem
from foldwise.readers.table_file import TableFile
from foldwise.scaffold.relations.names import is_key_name, list_entity_words, normalize_name
from foldwise.scaffold.relations.samples import FileSample

_COPY_PATTERN = re.compile(r"(?i)(?<![a-z])(train(?:ing)?|test(?:ing)?)[-_. ]*")
_PART_PATTERN = re.compile(r"(?i)[-_. ]+(?:v|part[-_]?)?\d[-\d_]*$")
_SLOT_PATTERN = re.compile(r"(.*?)(\d+)(\D*)")
_MIN_SHARED_COLUMN_FRACTION = 0.8
_MIN_SLOT_COUNT = 3
_QUANTITY_WORDS = {"quantity", "qty", "count", "amount", "units"}


@dataclass(frozen=True, eq=False)
class Source:
    """The files of one table.

    Attributes:
        sample: Their rows. Its `files` and `test_files` have the paths.
        slots: The patterns of the repeated columns that became its rows.
        exclude: Repeated columns that are in another source.
    """

    sample: FileSample
    slots: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.sample.files + self.sample.test_files]

    @property
    def column_names(self) -> list[str]:
        return [name for name in self.sample.column_names if name not in self.exclude]

    @property
    def weight(self) -> str | None:
        """The slots' quantity, if they have one."""
        names = [name for name in map(get_slot_column_name, self.slots) if self.sample.get_role(name) == "number"]
        return next((name for name in names if _QUANTITY_WORDS.intersection(tokenize_column_name(name))), None)


def group_copies(files: list[TableFile]) -> list[tuple[str, list[TableFile], list[TableFile]]]:
    """Return each table's name, files and test files. A table's files differ in "train", "test" or a final number."""
    candidates = defaultdict(list)
    for file in files:
        candidates[_PART_PATTERN.sub("", _COPY_PATTERN.sub("", get_table_stem(file.path))).strip("-_. ")].append(file)
    groups = []
    for name, members in candidates.items():
        if len(members) > 1 and all(_have_same_columns(members[0], file) for file in members):
            test_files = [file for file in members if _is_test_copy(file)]
            train_files = [file for file in members if file not in test_files]
            groups.append((name, train_files, test_files) if train_files else (name, test_files, []))
        else:
            groups += [(get_table_stem(file.path), [file], []) for file in members]
    return groups


def merge_partitions(samples: list[FileSample]) -> list[FileSample]:
    """Merge the tables with a common name prefix whose first columns are disjoint parts of one unique key."""
    candidates = defaultdict(list)
    for sample in samples:
        key_name, prefix = sample.column_names[0], re.split(r"[-_. ]", sample.name)[0]
        is_partition = sample.is_complete and not sample.test_files and sample.is_unique(key_name)
        candidates[(prefix, normalize_name(key_name)) if is_partition else (sample.name, "\0")].append(sample)
    merged = []
    for (prefix, _), members in candidates.items():
        keys = (sample.get_distinct_keys(sample.column_names[0]) for sample in members)
        if len(members) > 1 and pl.concat(keys).is_unique().all():
            files = [file for sample in members for file in sample.files]
            merged.append(FileSample(prefix, files, [], members[0].read_spec, members[0].time_format))
        else:
            merged += members
    return merged


def split_slots(source: Source, key_names: list[str], table_names: list[str]) -> list[Source]:
    """Return `source`, whose unique key is `key_names`, as a source for each set of slots and one for other columns.

    Args:
        source: A lookup.
        key_names: Its key.
        table_names: The names of all side tables, which slots may refer to.
    """
    sample, sources = source.sample, []
    groups = _group_numbered_columns([name for name in sample.column_names if name not in key_names])
    remaining_groups = dict(groups)
    for pattern, names in groups.items():
        if pattern in remaining_groups and _are_slots(sample, names, table_names):
            filled = _find_filled_cells(sample, names)
            patterns = [pattern] + [
                other
                for other, other_names in remaining_groups.items()
                if other != pattern and len(other_names) == len(names) and _has_fill(sample, other_names, filled)
            ]
            remaining_groups = {other: groups[other] for other in remaining_groups if other not in patterns}
            sources.append(Source(_unpivot_sample(sample, key_names, patterns), patterns))
    slot_names = [name for pattern in groups if pattern not in remaining_groups for name in groups[pattern]]
    if not sources or set(sample.column_names).difference(key_names, slot_names):
        sources.insert(0, replace(source, exclude=slot_names))
    for slot_source in sources[1:]:
        slot_source.sample.name += "_" + get_slot_column_name(slot_source.slots[0])
    return sources


def _have_same_columns(file: TableFile, other_file: TableFile) -> bool:
    names, other_names = (set(map(normalize_name, member.column_names)) for member in (file, other_file))
    return len(names & other_names) >= _MIN_SHARED_COLUMN_FRACTION * min(len(names), len(other_names))


def _is_test_copy(file: TableFile) -> bool:
    match = _COPY_PATTERN.search(get_table_stem(file.path))
    return match is not None and match[1].lower().startswith("test")


def _group_numbered_columns(names: list[str]) -> dict[str, list[str]]:
    """Return the runs of `names` that differ only in consecutive numbers from 0 or 1, by their pattern."""
    groups: dict[str, dict[int, str]] = defaultdict(dict)
    for name in names:
        if (match := _SLOT_PATTERN.fullmatch(name)) and "*" not in name:
            groups[f"{match[1]}*{match[3]}"][int(match[2])] = name
    return {
        pattern: [slots[number] for number in sorted(slots)]
        for pattern, slots in groups.items()
        if len(slots) >= _MIN_SLOT_COUNT and min(slots) <= 1 and max(slots) - min(slots) + 1 == len(slots)
    }


def _are_slots(sample: FileSample, names: list[str], table_names: list[str]) -> bool:
    """Return whether the columns `names` hold members of one set, and are not different measurements."""
    words = list_entity_words(names[0])
    refers_to_table = bool(words) and any(words == list_entity_words(name) for name in table_names)
    is_reference = refers_to_table or (bool(words) and is_key_name(names[0]))
    if sample.get_role(names[0]) != "category" and not refers_to_table:
        return False
    other_keys = pl.concat([sample.get_probe(name) for name in names[1:]])
    if not len(other_keys) or other_keys.is_in(sample.get_distinct_keys(names[0]).implode()).mean() < 0.1:  # type: ignore[operator]
        return False
    filled = _find_filled_cells(sample, names)
    is_left_packed = np.mean((filled[1:] & ~filled[:-1]).any(axis=0)) < 0.01
    is_ragged = len(np.unique(filled.sum(axis=0))) >= _MIN_SLOT_COUNT
    return bool(is_left_packed and (is_ragged or is_reference))


def _find_filled_cells(sample: FileSample, names: list[str]) -> np.ndarray:
    return np.array([sample.get_keys(name).is_not_null().to_numpy() for name in names])


def _has_fill(sample: FileSample, names: list[str], filled: np.ndarray) -> bool:
    return bool((_find_filled_cells(sample, names) != filled).sum() <= 0.05 * filled.sum())


def _unpivot_sample(sample: FileSample, key_names: list[str], patterns: list[str]) -> FileSample:
    def unpivot_files(files: list[TableFile]) -> list[TableFile]:
        return [SlotRowsFile(file, key_names, patterns, sample.read_spec.missing) for file in files]

    files, test_files = unpivot_files(sample.files), unpivot_files(sample.test_files)
    return FileSample(sample.name, files, test_files, sample.read_spec, sample.time_format)
