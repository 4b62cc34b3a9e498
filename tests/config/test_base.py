"""Adding a field to a released `Config` keeps stored keys and pickles valid."""

import pickle
import sys
from typing import Annotated

import pytest
from pydantic import Field

from foldwise.config import ADDED_AFTER_RELEASE, Config
from foldwise.storage.keys import compute_key


class ReleasedConfig(Config):
    depth: int = 3


class MarkedConfig(ReleasedConfig):
    rate: Annotated[float, ADDED_AFTER_RELEASE] = 0.5
    columns: Annotated[list[str], ADDED_AFTER_RELEASE] = Field(default_factory=list)


class UnmarkedConfig(ReleasedConfig):
    rate: float = 0.5


class ReleasedParent(Config):
    child: ReleasedConfig


class MarkedParent(Config):
    child: MarkedConfig


def compute_config_key(config):
    return compute_key(config.dump_key_settings())


@pytest.mark.parametrize("settings", [{}, {"rate": 0.5, "columns": []}], ids=["implicit", "explicit"])
def test_dump_key_settings_with_marked_field_at_default_keeps_key(settings):
    assert compute_config_key(MarkedConfig(**settings)) == compute_config_key(ReleasedConfig())


def test_dump_key_settings_with_nested_marked_field_at_default_keeps_key():
    released_key = compute_config_key(ReleasedParent(child=ReleasedConfig(depth=4)))
    assert compute_config_key(MarkedParent(child=MarkedConfig(depth=4))) == released_key
    assert compute_config_key(MarkedParent(child=MarkedConfig(depth=4, rate=0.1))) != released_key


@pytest.mark.parametrize("settings", [{"rate": 0.1}, {"columns": ["x"]}])
def test_dump_key_settings_with_marked_field_changed_changes_key(settings):
    assert MarkedConfig(**settings).dump_key_settings() == {"depth": 3, **settings}
    assert compute_config_key(MarkedConfig(**settings)) != compute_config_key(ReleasedConfig())


def test_dump_key_settings_with_unmarked_field_at_default_changes_key():
    assert compute_config_key(UnmarkedConfig()) != compute_config_key(ReleasedConfig())


def test_dump_key_settings_with_include_omits_other_fields():
    assert MarkedConfig(rate=0.1).dump_key_settings(include={"rate", "columns"}) == {"rate": 0.1}


def test_dump_settings_with_marked_field_at_default_includes_it():
    assert MarkedConfig().dump_settings() == {"depth": 3, "rate": 0.5, "columns": []}


def test_unpickling_with_field_added_since_sets_default(monkeypatch):
    released_config = ReleasedConfig(depth=4)
    released_pickle = pickle.dumps(released_config)
    monkeypatch.setattr(sys.modules[__name__], "ReleasedConfig", MarkedConfig)
    restored_config = pickle.loads(released_pickle)
    assert (restored_config.depth, restored_config.rate, restored_config.columns) == (4, 0.5, [])
    assert compute_config_key(restored_config) == compute_config_key(released_config)


def test_dump_key_settings_omits_added_defaults_inside_lists_and_dicts():
    class Item(Config):
        size: int = 1
        added: Annotated[int, ADDED_AFTER_RELEASE] = 0

    class Parent(Config):
        items: dict[str, list[Item]]

    parent = Parent(items={"a": [Item(), Item(added=2)]})
    assert parent.dump_key_settings() == {"items": {"a": [{"size": 1}, {"size": 1, "added": 2}]}}
