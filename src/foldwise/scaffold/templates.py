"""The starter recipes, models, ensemble and Makefile of a new workspace."""

from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml, read_text
from foldwise.scaffold.forecast_templates import FORECAST_RECIPE, choose_forecast_models, define_forecast_steps
from foldwise.scaffold.gitignore import GITIGNORE_TEXT
from foldwise.scaffold.ratings import SIDE_FEATURES_RECIPE
from foldwise.scaffold.repeated_texts import build_text_category_steps
from foldwise.storage.columns import Frame

_SMALL_ROW_COUNT = 500
_LARGE_ROW_COUNT = 1_000_000
# Comparing each number with its query adds a column for each.
_MAX_WITHIN_QUERY_COLUMNS = 200
_MAX_PAIRED_COLUMNS = 4
# By problem type: the loss of a second booster, whose errors differ enough from the first's to help a blend.
_ALTERNATIVE_LOSSES = {"ranking": ("ranking_loss", "squared"), "survival": ("survival_loss", "cox")}
_MAKEFILE_TEMPLATE = """\
# For example: make features model blend, or make tune NAME=lightgbm ARGS="--trials 100".
FOLDWISE ?= foldwise
STAGES := features model blend tune auto board status report

.DEFAULT_GOAL := blend
.NOTPARALLEL:
.PHONY: $(STAGES)

$(STAGES):
\t@$(FOLDWISE) $@ $(NAME) $(ARGS)
"""


def is_unmodified_template(competition: Competition, model_name: str) -> bool:
    """Return whether the file of `model_name` is exactly what `init` writes for `competition`."""
    path = f"models/{model_name}.toml"
    text = read_text(competition.store.root / path)
    return any(text == render_template_files(competition, has_side).get(path) for has_side in (False, True))


def render_template_files(competition: Competition, has_side_features: bool) -> dict[str, str]:
    """Return the text of each starter file, by its path in the workspace.

    Args:
        competition: The competition whose size, columns and target select the models.
        has_side_features: Whether the workspace has a recipe that joins user and item tables.
    """
    frame = competition.table.labeled_frame.select(competition.table.features)
    # Learners do not see the query column.
    frame = frame.select(name for name in frame.columns if name != competition.spec.query)
    models = _choose_models(competition, frame, has_side_features)
    used_recipes = {model.get("features") for model in models.values()}
    files = {f"models/{name}.toml": format_toml(model) for name, model in models.items()}
    for name, steps in _define_recipes(competition, frame).items():
        if name in used_recipes:
            files[f"features/{name}.toml"] = format_toml({"base": "raw", "step": steps})
    # A hill climb overfits the few origins of a forecast.
    method = "forecast_weights" if competition.forecast and not competition.target.classes else "hill_climb"
    files["ensembles/blend.toml"] = format_toml({"method": method, "members": ["*"]})
    return files | {"Makefile": _MAKEFILE_TEMPLATE, ".gitignore": GITIGNORE_TEXT}


def _define_recipes(competition: Competition, frame: Frame) -> dict[str, list[Settings]]:
    linear: list[Settings] = []
    trees: list[Settings] = []
    words: list[Settings] = []
    if competition.metric.problem_name == "ranking" and 0 < len(frame.names("number")) <= _MAX_WITHIN_QUERY_COLUMNS:
        linear.append({"use": "within_group", "stats": ["zscore"]})
        trees.append({"use": "within_group", "stats": ["rank"]})
    token_sets = [name for name in frame.names("text") if name in competition.spec.read.token_sets]
    text_steps = build_text_category_steps(competition)
    paired_names = [name for name in frame.names("text") if name not in token_sets][:_MAX_PAIRED_COLUMNS]
    if len(paired_names) > 1:
        text_steps.append({"use": "text_similarity", "columns": paired_names})
    linear += text_steps
    trees += text_steps
    if token_sets:
        # A set has no word order, so its n-grams would be noise.
        linear.append({"use": "tfidf", "columns": token_sets, "tf": "binary"})
        words.append({"use": "tfidf", "columns": token_sets, "tf": "binary"})
    if len(frame.names("text")) > len(token_sets):
        linear.append({"use": "tfidf", "ngrams": 2})
        words.append({"use": "tfidf", "ngrams": 3, "symbols": True})
    if frame.names("text"):
        trees.append({"use": "tfidf", "min_rows": 5, "max_words": 2_000})
    if frame.names("time"):
        linear += [{"use": "time_parts", "role": "category"}, {"use": "drop", "columns": frame.names("time")}]
        trees.append({"use": "time_parts", "parts": ["year", "day_of_year", "day_of_week", "hour_of_day"]})
    if frame.names("category"):
        linear.append({"use": "rare", "below": 2 if len(frame) < _LARGE_ROW_COUNT else 5})
    words.append({"use": "select", "columns": ["sparse"]})
    recipes = {"linear": linear, "trees": trees, "words": words}
    return recipes | {FORECAST_RECIPE: define_forecast_steps(competition)} if competition.forecast else recipes


def _choose_models(competition: Competition, frame: Frame, has_side_features: bool) -> dict[str, Settings]:
    if competition.forecast:
        return choose_forecast_models(competition)
    is_regression = not competition.target.problem_type.predicts_probabilities
    problem_name = competition.metric.problem_name
    is_large = len(frame) >= _LARGE_ROW_COUNT
    has_text = bool(frame.names("text"))
    is_mostly_text = 2 * len(frame.names("text")) >= len(frame.columns)
    models: dict[str, Settings] = {}
    if is_regression and competition.table.has_ratings and not problem_name:
        models = {kind: {"kind": kind} for kind in ("baseline", "item_knn", "svdpp")}
        if not is_large and not has_text:
            recipe_name = SIDE_FEATURES_RECIPE if has_side_features else "raw"
            models["bayesian_fm"] = {"kind": "bayesian_fm", "features": recipe_name}
    elif not is_regression and is_large and frame.names("category"):
        models["ftrl"] = {"kind": "ftrl", "features": "linear", "params": {"passes": 2}}
    else:
        models["lightgbm"] = {"kind": "lightgbm", "features": "trees"}
        if is_mostly_text:
            models["lightgbm"]["params"] = {"learning_rate": 0.15}
        if problem_name in _ALTERNATIVE_LOSSES:
            key, loss = _ALTERNATIVE_LOSSES[problem_name]
            params = models["lightgbm"].get("params", {}) | {key: loss}
            models[f"lightgbm_{loss}"] = models["lightgbm"] | {"params": params}
        if is_regression:
            # A level's coefficient shrinks by alpha / (alpha + its row count).
            alpha = 1.0 if has_text or len(frame) < _SMALL_ROW_COUNT else 10.0
            models["ridge"] = {"kind": "ridge", "features": "linear", "params": {"alpha": alpha}}
        else:
            params = {"C": 30.0 if is_mostly_text else 1.0}
            models["logistic"] = {"kind": "logistic", "features": "linear", "params": params}
    if has_text and not is_regression:
        models["bayes"] = {"kind": "multinomial_nb", "features": "words"}
        models["weighted"] = {"kind": "nb_logistic", "features": "words"}
    return models
