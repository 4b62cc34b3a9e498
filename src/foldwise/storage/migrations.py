"""Loading pickles written by earlier releases, whose classes and attributes have since been renamed.

Fitted models and step states store the import path and attribute names of every object. After renaming either, add
an entry here and never reuse the old name. Paths are relative to the `foldwise` package.
"""

import functools
import pickle
from typing import Any

_PACKAGE_PREFIX = "foldwise."

# From the path in a released pickle to the current path.
RENAMED_CLASSES = {
    "features.step.Naming": "features.step.OutputNamer",
    "features.steps.counts._Tally": "features.steps.counts._KeyCounter",
    "features.steps.history._Past": "features.steps.lags._HistoryIndex",
    "features.steps.numbers.Standardiser": "features.steps.numbers.Standardizer",
    "features.views.matrix.NumberCoding": "features.views.numeric_encoder.NumericEncoder",
    "features.views.matrix.NumericEncoder": "features.views.numeric_encoder.NumericEncoder",
    "features.views.network._Number": "features.views.network._PiecewiseLinearEncoder",
    "features.views.ratings.Field": "features.views.ratings.RatingField",
    "features.views.ratings.RichRatingsView": "features.views.ratings.SideFeatureRatingsView",
    "models.fitting.FittedModel": "models.fitted_model.FittedModel",
    "models.fitting._Head": "models.fitted_model._Head",
    "models.learners.boost._Forest": "models.learners.boosted_trees.BoostedTrees",
    "models.learners.catboost._CatBooster": "models.learners.catboost._CatBoostPredictor",
    "models.learners.constant.Always": "models.learners.constant.ConstantPredictor",
    "models.learners.constant._Blind": "models.learners.constant._EmptyView",
    "models.learners.counting._Linear": "models.learners.multinomial._LinearPredictor",
    "models.learners.embedding._Embeddings": "models.learners.embedding._EmbeddingPredictor",
    "models.learners.ftrl._Weights": "models.learners.ftrl._FtrlPredictor",
    "models.learners.lightgbm._Booster": "models.learners.lightgbm._LightGbmPredictor",
    "models.learners.mlp._Network": "models.learners.mlp._MlpPredictor",
    "models.learners.ratings.base.Biases": "models.learners.ratings.base.BaselinePredictor",
    "models.learners.ratings.base.Grouped": "models.learners.ratings.base.RatingIndex",
    "models.learners.ratings.bayesian._Posterior": "models.learners.ratings.bayesian._PosteriorPredictor",
    "models.learners.ratings.factors._Factors": "models.learners.ratings.factors._FactorizationPredictor",
    "models.learners.ratings.neighbours.ItemKnn": "models.learners.ratings.neighbors.ItemKnn",
    "models.learners.ratings.neighbours.UserKnn": "models.learners.ratings.neighbors.UserKnn",
    "models.learners.ratings.neighbours._Neighbours": "models.learners.ratings.neighbors._KnnPredictor",
    "models.learners.ratings.neighbours._Slopes": "models.learners.ratings.neighbors._SlopeOnePredictor",
    "models.learners.vw._Regressor": "models.learners.vw._VowpalWabbitPredictor",
    "models.learners.xgboost._XgBooster": "models.learners.xgboost._XgBoostPredictor",
    "models.pooling.Pooling": "models.log_linear.LogLinearModel",
    "models.standalone.StandaloneModel": "models.composite_models.CalibratedModel",
}

# By current class path: from the attribute name in a released pickle to the current name. Subclasses inherit entries.
RENAMED_ATTRIBUTES = {
    "storage.vocabulary.Vocabulary": {"_table": "_hash_table"},
    "features.step.OutputNamer": {"outputs": "output_names"},
    "features.steps.lags._HistoryIndex": {"places": "_sort_keys", "order": "row_order"},
    "features.steps.numbers.Standardizer": {"_names": "_column_names", "_spreads": "_stds"},
    "features.views.binned.BinnedView": {"_bins": "_bin_count", "_edges": "_bin_edges", "_levels": "_level_codes"},
    "features.views.hashed.HashedView": {
        "_bits": "_hash_bits",
        "_blocks": "_sparse_column_names",
        "_crosses": "_cross_field_indices",
        "_edges": "_bin_edges",
        "_names": "_field_names",
        "_plain_width": "_base_width",
        "_sizes": "_field_sizes",
        "_wanted_crosses": "_requested_crosses",
    },
    "features.views.matrix.CountView": {
        "_blocks": "_sparse_column_names",
        "_edges": "_bin_edges",
        "_levels": "_level_count",
        "_positions": "_one_hot_indices",
    },
    "features.views.matrix.MatrixView": {
        "_blocks": "_sparse_column_names",
        "_dense": "_is_dense",
        "_levels": "_level_count",
        "_numbers": "_numeric_encoders",
        "_positions": "_one_hot_indices",
        "_scale": "_should_scale",
    },
    "features.views.numeric_encoder.NumericEncoder": {
        "centre": "mean",
        "flagged": "has_missing_indicator",
        "greatest": "maximum",
        "least": "minimum",
        "spread": "std",
    },
    "features.views.network.NetworkView": {
        "_blocks": "_sparse_column_names",
        "_embedded": "_embedding_indices",
        "_numbers": "_numeric_encoders",
        "_one_hot": "_one_hot_indices",
        "_ramps": "_piecewise_linear_bins",
    },
    "features.views.network._PiecewiseLinearEncoder": {
        "_edges": "_bin_edges",
        "_flagged": "_has_missing_indicator",
        "_spread": "_scale",
        "width": "column_count",
    },
    "features.views.ratings.RatingsView": {"_names": "_field_names"},
    "features.views.ratings.SideFeatureRatingsView": {
        "_days": "_distinct_days",
        "_edges": "_bin_edges",
        "_implicit": "_uses_implicit_feedback",
        "_names": "_field_names",
    },
    "features.views.table.TableView": {
        "_blocks": "_sparse_column_names",
        "_codes": "_level_codes",
        "_origins": "_numeric_offsets",
    },
    "models.fitted_model.FittedModel": {
        "_task": "_problem_type_name",
        "_absent_chance": "_unseen_class_probability",
        "_bounds": "_clip_bounds",
        "_margins": "_has_decision_scores",
        "_negatives": "_negative_sampling_rate",
        "_outputs": "_output_count",
        "_transform": "_target_transform",
    },
    "models.fitted_model._Head": {"columns": "output_indices"},
    "models.learners.boosted_trees.BoostedTrees": {
        "gains": "feature_gains",
        "orders": "level_ranks",
        "spread": "target_std",
        "start": "base_scores",
    },
    "models.learners.catboost._CatBoostPredictor": {"job": "fit_context"},
    "models.learners.multinomial._LinearPredictor": {"offsets": "intercepts"},
    "models.learners.density._ParzenWindows": {
        "outcomes": "weighted_targets",
        "points": "train_features",
        "width": "bandwidth",
    },
    "models.learners.estimator.FittedEstimator": {
        "centre": "target_mean",
        "margins": "returns_decision_scores",
        "spread": "target_std",
    },
    "models.learners.lightgbm._LightGbmPredictor": {"threads": "thread_count"},
    "models.learners.mlp._MlpPredictor": {"centre": "target_mean", "sizes": "layer_sizes", "spread": "target_std"},
    "models.learners.ratings.base.BaselinePredictor": {
        "items": "item_biases",
        "known_items": "rated_item_mask",
        "known_users": "rated_user_mask",
        "mean": "global_mean",
        "scale": "rating_range",
        "users": "user_biases",
    },
    "models.learners.ratings.base.RatingIndex": {"mean": "global_mean", "scale": "rating_range"},
    "models.learners.ratings.bayesian._PosteriorPredictor": {
        "centre": "target_mean",
        "offsets": "field_offsets",
        "profiles": "embeddings",
        "scale": "rating_range",
        "spread": "target_std",
    },
    "models.learners.ratings.factors._FactorizationPredictor": {"origin": "rating_offset", "unit": "rating_scale"},
    "models.learners.ratings.neighbors._KnnPredictor": {
        "biases": "baseline",
        "by_other": "by_counterpart",
        "by_own": "by_entity",
        "means": "entity_means",
        "threads": "thread_count",
    },
    "models.learners.ratings.neighbors._SlopeOnePredictor": {
        "biases": "baseline",
        "grouped": "rating_index",
        "threads": "thread_count",
        "weighted": "is_weighted",
    },
    "models.learners.vw._VowpalWabbitPredictor": {"margins": "returns_decision_scores", "model": "model_bytes"},
}


class MigratingUnpickler(pickle.Unpickler):
    """An unpickler that applies `RENAMED_CLASSES` and `RENAMED_ATTRIBUTES`."""

    def find_class(self, module: str, name: str) -> Any:
        if current_path := RENAMED_CLASSES.get(_format_class_path(module, name)):
            module, _, name = f"{_PACKAGE_PREFIX}{current_path}".rpartition(".")
        resolved = super().find_class(module, name)
        return _create_migrating_class(resolved) if isinstance(resolved, type) else resolved


def _format_class_path(module: str, name: str) -> str:
    return f"{module.removeprefix(_PACKAGE_PREFIX)}.{name}" if module.startswith(_PACKAGE_PREFIX) else ""


@functools.cache
def _create_migrating_class(cls: type) -> type:
    """Return a subclass whose instances rename their attributes on load and then become instances of `cls`.

    An unpickler has no hook for instance state other than `__setstate__`. Classes with no renames are returned as is.
    """
    renames: dict[str, str] = {}
    for base in cls.__mro__:
        renames |= RENAMED_ATTRIBUTES.get(_format_class_path(base.__module__, base.__name__), {})
    if not renames:
        return cls

    def restore_state(instance: Any, state: Any) -> None:
        if isinstance(state, dict):
            state = {renames.get(name, name): value for name, value in state.items()}
        # A class that was pickled by value derives from the migrating class, and keeps its own type.
        if type(instance) is migrating_class:
            object.__setattr__(instance, "__class__", cls)
        if hasattr(cls, "__setstate__"):
            cls.__setstate__(instance, state)
        else:
            vars(instance).update(state)

    migrating_class = type(cls.__name__, (cls,), {"__setstate__": restore_state})
    return migrating_class
