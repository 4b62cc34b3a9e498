"""Helpers for the tests of feature steps."""

import numpy as np
import pandas as pd
import polars as pl

from foldwise.features.step import coded
from foldwise.features.steps import STEPS
from foldwise.storage.columns import Column, Frame


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected, float), rtol=1e-5, atol=1e-6)


def assert_same_groups(actual, expected):
    """Assert that two categorical series partition the rows identically, whatever their labels."""
    assert pd.factorize(actual)[0].tolist() == pd.factorize(expected)[0].tolist()


def apply_text_step(use, texts, **settings):
    """Return the outputs of the step `use` with `settings` on one text column, `t`, that contains `texts`."""
    return apply_step(use, {"t": texts}, **settings)


def apply_step(use, columns, new_columns=None, /, **settings):
    """Fit the step `use` on `columns`, lists of texts or floats by name. Return its outputs, on any `new_columns`."""
    frame = _build_frame(columns)
    step = STEPS[use](**settings).bind({name: frame.columns[name] for name in columns})
    state = step.fit(frame) if hasattr(step, "fit") else None
    return step.transform(_build_frame(new_columns) if new_columns else frame, state)


def _build_frame(values_by_name):
    columns = {}
    for name, values in values_by_name.items():
        if isinstance(next(iter(values)), float):
            columns[name] = Column.from_numbers(np.array(values))
            continue
        codes_by_text = {text: code for code, text in enumerate(dict.fromkeys([None, *values]))}
        codes, labels = (
            np.array([codes_by_text[text] for text in values]),
            pl.Series(list(codes_by_text), dtype=pl.String),
        )
        columns[name] = columns[coded(name)] = Column("text", "", codes, size=len(labels), label_source=labels)
    return Frame(columns, range(len(values)))
