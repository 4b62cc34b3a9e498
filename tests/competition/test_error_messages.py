"""A table that cannot be used gives an error that names the cause."""

import numpy as np
import pytest
from helpers import simulate_table

from foldwise import FoldwiseError

FRAME = simulate_table().drop(columns=["v", "when"])


def replace_first_target(value):
    return FRAME.assign(y=[value, *FRAME["y"][1:]])


INVALID_TABLES = {
    "duplicate names": (FRAME.rename(columns={"z": "x"}), "auc", "more than one column named 'x'.* read.names"),
    "equal numeric labels": (FRAME.assign(y=np.where(FRAME["y"], "1.10", "1.1")), "auc", "both '1.1.*' and '1.1.*'"),
    "one class": (FRAME.assign(y=1), "auc", "needs two classes"),
    "empty target": (FRAME.assign(y=None), "rmse", "has no value in any row"),
    "infinite target": (replace_first_target(np.inf), "rmse", "data row 1, the target 'y' is infinite"),
    "target beyond float32": (replace_first_target(1e39), "rmse", "data row 1, the target 'y' is beyond"),
    "negative under rmsle": (replace_first_target(-2), "rmsle", "data row 1, the target 'y' is negative"),
    "ranking of two classes": (FRAME, "map@3", "map@3 needs one target with more than two classes"),
    "unordered ordinal labels": (FRAME.assign(y=FRAME["colour"]), "qwk", "qwk needs the order of .* Set `classes`"),
    "no features": (FRAME[["y"]], "auc", "t.csv has no feature column among 'y'"),
}


@pytest.mark.parametrize("case", INVALID_TABLES)
def test_invalid_table_raises_with_the_cause(project, case):
    frame, metric, message = INVALID_TABLES[case]
    project.write_file("competition/t.csv", frame)
    project.write_file("competition/competition.toml", {"train": "t.csv", "target": "y", "metric": metric})
    project.write_model("m", "lightgbm")
    with pytest.raises(FoldwiseError, match=message):
        project.model()
