"""Steps that drop columns by name, glob or role."""

from typing import Any

from foldwise.features.step import DENSE_ROLES, Step


class Drop(Step):
    """Drop `columns`."""

    roles = (*DENSE_ROLES, "sparse")

    def reads(self) -> list[str]:
        return []

    def removes(self, available: list[str], state: Any) -> list[str]:
        return self.columns


class Select(Drop):
    """Keep `columns` and drop all others."""

    def removes(self, available: list[str], state: Any) -> list[str]:
        kept_names = set(self.columns)
        return [name for name in available if name not in kept_names]
