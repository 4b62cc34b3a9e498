"""Predicting the test rows with one fit on all training rows, which is neither validated nor stored."""

import numpy as np

from foldwise.competition.split import SplitId
from foldwise.engine.builder import Builder
from foldwise.errors import FoldwiseError
from foldwise.models.imported import IMPORTED_KIND
from foldwise.models.postprocessed_runs import fit_final_postprocessor
from foldwise.models.split_fits import ModelSplitFitter


def predict_without_validation(builder: Builder, name: str) -> np.ndarray:
    """Return the test predictions of the model `name` of `builder`, with shape (rows, outputs).

    No fold is fitted. A learner that stops early first chooses its rounds on a part of the training rows.
    """
    competition, catalog = builder.competition, builder.catalog
    catalog.validate_names([name])
    if not catalog.is_model(name) or (model := catalog.models.get_model(name)).spec.kind == IMPORTED_KIND:
        raise FoldwiseError(f"{name} is not a model that can be fitted. An ensemble needs validated runs.")
    if not competition.has_test:
        raise FoldwiseError("There is no test file to predict. Set `test` in competition.toml, or use `predict`.")
    split, test_frame = competition.folds.get_split(SplitId("refit")), competition.table.test_frame
    # Rows without a label precede the test rows.
    predictions = ModelSplitFitter(model, split, builder.datasets, builder.executor).fit_split()[1][-len(test_frame) :]
    if model.postprocessor:
        postprocessor = fit_final_postprocessor(model.postprocessor, competition)
        return postprocessor.transform(predictions, test_frame, competition.target)
    return predictions
