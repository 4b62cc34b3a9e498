"""Validation of the parameters that are passed through to a boosting library."""

import pytest

from foldwise import FoldwiseError
from foldwise.models.learners import LEARNERS


@pytest.mark.parametrize(
    ("kind", "key", "message"),
    [
        ("lightgbm", "max_dept", "unknown key. Did you mean 'max_depth'"),
        ("lightgbm", "callbacks", "set `early_stopping_rounds`"),
        ("catboost", "subsampl", "unknown key. Did you mean 'subsample'"),
        ("catboost", "text_features", "Add a `tfidf`"),
        ("xgboost", "kwargs", "unknown key"),
    ],
)
def test_prepare_with_unknown_or_unsupported_key_raises(kind, key, message):
    pytest.importorskip(kind)
    with pytest.raises(FoldwiseError, match=f"params.{key}: .*{message}"):
        LEARNERS[kind](**{key: 1}).prepare()
