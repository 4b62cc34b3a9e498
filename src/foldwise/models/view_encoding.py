"""Fitting a learner's view and encoding a fit's rows, which the trials of a study do only once for each split."""

import pickle
from typing import Any

from foldwise.features.views import View
from foldwise.models.input_cache import get_input_cache, get_pickled_size, hash_inputs
from foldwise.storage.columns import Frame


def encode_frames(view: View, features: Frame, context: Frame, frames: list[Frame]) -> tuple[View, list[Any]]:
    """Return `view` fitted to `features` and `context`, as by `View.fit_with_context`, and its output for `frames`."""
    cache = get_input_cache() if view.is_cacheable else None
    if not cache:
        return view, _fit_and_apply(view, features, context, frames)
    key = hash_inputs([view, *((frame.columns, frame.rows) for frame in (features, context, *frames))])
    # Each fit gets its own copy of the outputs, since an estimator may modify its input.
    if entry := cache.find_value(key):
        return entry[0], pickle.loads(entry[1])
    outputs = _fit_and_apply(view, features, context, frames)
    if get_pickled_size(outputs) <= cache.max_bytes and not cache.find_value(key):
        pickled_outputs = pickle.dumps(outputs, pickle.HIGHEST_PROTOCOL)
        cache.add_value(key, (view, pickled_outputs), len(pickled_outputs))
    return view, outputs


def _fit_and_apply(view: View, features: Frame, context: Frame, frames: list[Frame]) -> list[Any]:
    view.fit_with_context(features, context)
    return [view.apply(frame) for frame in frames]
