"""The baseline that reports compare models with. It is computed without storing a run."""

from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import OutOfFoldPredictions
from foldwise.models.fit_inputs import create_fit_plan
from foldwise.models.fitted_model import FittedModel
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.learners.constant import Constant
from foldwise.models.spec import FitOptions
from foldwise.storage.columns import Frame


def compute_baseline_predictions(competition: Competition) -> OutOfFoldPredictions:
    """Return the out-of-fold predictions of the `constant` learner on `competition`."""
    plan = create_fit_plan(competition, Constant, FitOptions())
    oof = OutOfFoldPredictions.create_empty(competition)
    for split in competition.folds.splits:
        model = FittedModel(plan, LabeledFrame.from_competition(competition, Frame({}, split.train_rows)))
        oof[split.repeat, split.valid_rows] = model.predict(Frame({}, split.valid_rows))
    return oof
