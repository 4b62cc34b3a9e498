"""The table of LightGBM's parameter names, checked against the installed library through its public API."""

import contextlib
import re

import lightgbm
import numpy as np
import pytest

from foldwise import FoldwiseError
from foldwise.models.learners.lightgbm import LightGbm, read_library_names

CANONICAL_NAMES = read_library_names()
MATRIX = np.arange(100.0)[:, None]


@pytest.mark.filterwarnings("ignore:.*keyword has been found")
def test_canonical_names_in_lightgbm_log_match_table(capsys):
    def capture_log(*names):
        # LightGBM logs an unknown name, or an alias that its canonical name overrides, before it parses any value.
        # The invalid `task` then stops it, so that no other value takes effect.
        with contextlib.suppress(lightgbm.basic.LightGBMError):
            lightgbm.Dataset(MATRIX, params=dict.fromkeys(["verbosity", "task", *names], 1)).construct()
        return capsys.readouterr().out

    # LightGBM 4.6 lacks this one.
    names = CANONICAL_NAMES.keys() - {"gpu_device_id_list"}
    assert re.findall(r"Unknown parameter: (\w+)", capture_log(*names, "misspelled")) == ["misspelled"]
    for alias, name in CANONICAL_NAMES.items():
        if alias != name:
            assert f"{name} is set=1, {alias}=1 will be ignored" in capture_log(name, alias)


def test_canonical_names_include_every_parameter_of_saved_model():
    booster = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(MATRIX, MATRIX[:, 0]), 1)
    saved_names = set(re.findall(r"^\[(\w+): ", booster.model_to_string(), re.MULTILINE))
    assert "num_leaves" in saved_names
    assert saved_names <= set(CANONICAL_NAMES.values())


def test_library_params_with_alias_override_declared_field():
    params = LightGbm(colsample_bytree=0.25, reg_alpha=2.0).get_library_params()
    assert (params["feature_fraction"], params["lambda_l1"]) == (0.25, 2.0)
    assert not params.keys() & {"colsample_bytree", "reg_alpha"}


def test_prepare_with_dart_requires_zero_patience():
    LightGbm(boosting_type="dart", patience=0).prepare()
    with pytest.raises(FoldwiseError, match="dart cannot stop early"):
        LightGbm(boosting_type="dart").prepare()
