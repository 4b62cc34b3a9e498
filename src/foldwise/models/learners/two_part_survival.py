"""A two-part survival model: whether a row's event is observed and, if so, how early.

The two often have different causes, and the second is far less noisy, so one regression on both fits it poorly.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.competition.losses import average_rows
from foldwise.competition.target_encoders import KaplanMeierEncoder
from foldwise.models.learner import Examples, Job, Staged, StagedLearner

_MIN_LOSS = 1e-12


@dataclass
class TwoPartPredictor:
    """Predicts the expectation of the Kaplan-Meier target.

    Attributes:
        classifier: Predicts the probability that the event is observed.
        regressor: Predicts the target of a row whose event is observed.
        censored_risk: The mean target of the censored rows.
        curve: The joint negative log likelihood of the validation rows after each round, up to a constant.
    """

    classifier: Any
    regressor: Any
    censored_risk: float
    curve: list[float]

    def predict(self, x: Any) -> np.ndarray:
        probabilities, risks = self.classifier.predict(x).ravel(), self.regressor.predict(x).ravel()
        return probabilities * risks + (1 - probabilities) * self.censored_risk

    def stop_at(self, rounds: int) -> None:
        self.classifier.stop_at(rounds)
        self.regressor.stop_at(rounds)

    def importances(self) -> np.ndarray:
        event_gains, time_gains = self.classifier.importances(), self.regressor.importances()
        return event_gains / (event_gains.sum() or 1) + time_gains / (time_gains.sum() or 1)


def fit_two_part_model(
    learner: StagedLearner,
    train: Examples,
    fit_context: Job,
    rounds: int,
    eval_set: Examples | None,
) -> Staged:
    """Fit `learner` to the events, and to the Kaplan-Meier target of the rows with an event.

    `train`, `fit_context`, `rounds` and `eval_set` are as for `StagedLearner.fit_rounds`, under a survival loss.
    The output of the learner's view must have a method `take_rows`.
    """
    encoder = KaplanMeierEncoder(train.y, train.metadata)

    def split_parts(examples: Examples) -> tuple[Examples, Examples]:
        events = np.asarray(examples.metadata.events, bool)
        # A validation set without events still needs a curve.
        rows = np.flatnonzero(events) if events.any() else np.arange(len(events))
        risks = encoder.encode_targets(examples.y, examples.metadata)[rows]
        weights = None if examples.weights is None else examples.weights[rows]
        return replace(examples, y=events.astype(np.int8)), Examples(examples.x.take_rows(rows), risks, weights)

    regression_context = replace(fit_context, native_loss=None, loss="rmse")
    contexts = replace(regression_context, task="binary", classes=2, loss="logloss"), regression_context
    train_parts, eval_parts = split_parts(train), split_parts(eval_set) if eval_set else (None, None)
    is_censored = train_parts[0].y == 0
    if not is_censored.any():
        return learner.fit_rounds(train_parts[1], regression_context, rounds, eval_parts[1])
    parts = [learner.fit_rounds(train_parts[index], contexts[index], rounds, eval_parts[index]) for index in (0, 1)]
    # Both parts need the same rounds, or the validation rows would decide the length of the shorter one.
    round_count = max(len(part.curve) for part in parts)
    for index, part in enumerate(parts):
        if len(part.curve) < round_count:
            fixed_learner = learner.model_copy(update={"patience": round_count})
            parts[index] = fixed_learner.fit_rounds(train_parts[index], contexts[index], round_count, eval_parts[index])
    regression_losses = np.log(np.maximum(parts[1].curve, _MIN_LOSS)) / 2
    curve = parts[0].curve + (1 - is_censored.mean()) * regression_losses
    weights = None if train.weights is None else train.weights[is_censored]
    censored_risk = average_rows(encoder.encode_targets(train.y, train.metadata)[is_censored], weights)
    return TwoPartPredictor(parts[0], parts[1], float(censored_risk), curve.tolist())
