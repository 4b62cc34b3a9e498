"""Learner settings for tiny tables: online learners get more epochs, and slow learners fewer rounds."""

from foldwise.models.learners import LEARNERS
from foldwise.models.torch_learner import PretrainedLearner

# The others would download their weights. Their own tests give them tiny models.
KINDS_WITHOUT_WEIGHTS = [kind for kind in LEARNERS if not issubclass(LEARNERS[kind], PretrainedLearner)]

SMALL_TABLE_PARAMS = {
    "ftrl": {"passes": 5, "alpha": 0.2},
    "fm": {"passes": 5},
    "ffm": {"passes": 5},
    "sparse_mlp": {"passes": 5},
    "catboost": {"rounds": 60},
    "lightgbm": {"rounds": 60},
    "xgboost": {"rounds": 60},
    "realmlp": {"rounds": 15, "hidden": [32, 32], "members": 2},
    "torch_mlp": {"rounds": 30},
    "gaussian_process": {"steps": 8},
    "random_forest": {"trees": 20},
    "extra_trees": {"trees": 20},
    "adaboost": {"trees": 20},
}
