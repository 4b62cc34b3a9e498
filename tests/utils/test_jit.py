import importlib
import sys

import numba.core.caching
import pytest

from foldwise.utils import jit

KERNEL_SOURCE = """
from foldwise.utils.jit import compile_kernel
from jit_helper import get_offset

@compile_kernel
def add_offset(value):
    return value + get_offset()
"""
HELPER_SOURCE = "from foldwise.utils import jit\n@jit.{}\ndef get_offset():\n    return {}\n"


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "jit_kernel.py").write_text(KERNEL_SOURCE)

    def import_as_new_process(offset, decorator="compile_inline"):
        (tmp_path / "jit_helper.py").write_text(HELPER_SOURCE.format(decorator, offset))
        jit._hash_kernel_dependencies.cache_clear()
        importlib.invalidate_caches()
        for name in ("jit_kernel", "jit_helper"):
            sys.modules.pop(name, None)
        return importlib.import_module("jit_kernel").add_offset

    return import_as_new_process


@pytest.mark.parametrize("decorator", ["compile_inline", "compile_subkernel"])
def test_kernel_after_edit_of_helper_in_other_file_is_recompiled(import_kernel, decorator):
    assert import_kernel(1, decorator)(0) == 1
    unchanged_kernel = import_kernel(1, decorator)
    assert unchanged_kernel(0) == 1
    assert sum(unchanged_kernel.stats.cache_hits.values()) == 1
    assert import_kernel(20, decorator)(0) == 20


def test_kernel_without_writable_cache_directory_runs(import_kernel, monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert import_kernel(1)(0) == 1
