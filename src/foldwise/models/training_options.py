"""The tables of a model file that add training rows or a refit."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from foldwise.config import Config, Settings


class ExtraOptions(Config):
    """A model's `extra`: labelled rows from another file, which only this model trains on. They are not scored."""

    file: str
    """The file or a glob, relative to competition.toml. `extra = "FILE"` is short for a table with only this key."""
    weight: float = Field(1.0, gt=0)
    """The weight of an extra row, relative to the mean training row."""
    flag: str = "is_extra"
    """The name of a feature that is 1 in the extra rows and 0 in all others. With "", there is none."""
    rename: dict[str, str] = {}
    """The training file's name for each column that `file` names differently."""


class PseudoLabelOptions(Config):
    """A model's `pseudo_labels`: each fit also trains on the rows that it predicts, labelled without their targets."""

    source: str | None = None
    """The model or ensemble that labels the rows. By default it is this model, without its pseudo-labels."""
    confidence: float | None = Field(None, ge=0, lt=1)
    """Use only rows whose most probable class reaches this probability, with that class. By default labels are soft."""
    weight: float = Field(1.0, gt=0)
    """The weight of a pseudo-labelled row, relative to the mean training row."""


class RefitOptions(Config):
    """A model's `refit`: a fit on all rows predicts the test rows, in place of the mean of the fold models."""

    seeds: int | None = Field(None, ge=1, le=100)
    """Average this many refits. The default is the model's `seeds`."""
    rounds_factor: float | None = Field(None, gt=0)
    """The multiplier of the folds' rounds. The default is the ratio of the row counts for trees, and otherwise 1."""


def expand_short_forms(settings: Settings) -> Settings:
    """Return a model's `settings` with a file or a run name as the table that it stands for."""
    expanders = {"extra": _expand_file, "pseudo_labels": _expand_source}
    return settings | {key: expand(settings[key]) for key, expand in expanders.items() if key in settings}


def _expand_switch(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    return value


def _expand_file(value: Any) -> Any:
    return {"file": value} if isinstance(value, str) and value else value or None


def _expand_source(value: Any) -> Any:
    return {"source": value} if isinstance(value, str) else _expand_switch(value)


ExtraSetting = Annotated[ExtraOptions | None, BeforeValidator(_expand_file)]
PseudoLabelSetting = Annotated[PseudoLabelOptions | None, BeforeValidator(_expand_source)]
RefitSetting = Annotated[RefitOptions | None, BeforeValidator(_expand_switch)]
