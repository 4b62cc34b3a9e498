"""Marks for tests that cannot run on the lowest supported versions."""

from importlib.metadata import version

import pytest
from packaging.version import Version

requires_release_sklearn = pytest.mark.skipif(
    Version(version("scikit-learn")) < Version("1.8"),
    reason="the release required scikit-learn 1.8, whose pickles an older version cannot use",
)
