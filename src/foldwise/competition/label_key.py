"""The part of a competition's key that depends on how its labels are read."""

import json
from collections.abc import Callable
from pathlib import Path

from foldwise.competition.class_labels import ClassLabels
from foldwise.storage.store import Store


def load_revised_classes(store: Store, inputs_key: str, read_labels: Callable[[], ClassLabels]) -> list[str]:
    """Return the classes if version 0.1.0 read them differently, and otherwise [], so that only its wrong runs expire.

    Args:
        store: The store whose cache keeps the result, so that a later command need not open the table.
        inputs_key: A key for everything that `read_labels` depends on.
        read_labels: Returns the classes.
    """

    def read_revised_classes() -> list[str]:
        labels = read_labels()
        return labels.classes if labels.is_revised else []

    def write_entry(directory: Path) -> None:
        (directory / "classes.json").write_text(json.dumps(read_revised_classes()), "utf-8")

    try:
        directory = store.get_or_create_cache_entry("labels", inputs_key, write_entry)
    except OSError:
        # The workspace is read-only.
        return read_revised_classes()
    return json.loads((directory / "classes.json").read_bytes())
