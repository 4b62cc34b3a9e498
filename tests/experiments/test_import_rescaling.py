"""Imported risks are put on the scale of fitted models."""

import numpy as np
import pytest
from helpers import simulate_table


def test_imported_risks_get_the_scale_of_fitted_models(project):
    frame = simulate_table().assign(y=np.arange(400.0), event=1)
    project.write_competition(frame, test_row_count=0, metric="concordance", event="event")
    oof = project.folds().merge(frame[["id", "y"]])
    assert project.import_("external", oof.assign(y=-1_000 * oof["y"]))["score"][0] == 1
    risks = project.oof("external")["y"]
    assert [risks.min(), risks.max()] == pytest.approx([0, 1], abs=0.01)
