"""Learners, and the cross-validation loop that fits them."""

from foldwise.models.learner import Examples, Job, Learner, Predictor, Staged, StagedLearner

__all__ = ["Examples", "Job", "Learner", "Predictor", "Staged", "StagedLearner"]
