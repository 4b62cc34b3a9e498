"""The pretrained models for text that `auto` may add: models on sentence embeddings, and a fine-tuned encoder."""

from dataclasses import replace

from foldwise.auto.portfolio import SELECTED_FEATURES, PortfolioModel, has_long_text
from foldwise.auto.pretrained_portfolio import IMPORT_SECONDS, PretrainedModel, get_device_settings, is_installed
from foldwise.auto.profile import DatasetProfile
from foldwise.auto.recipe_candidate import RecipeCandidate
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.storage.columns import Frame
from foldwise.utils.gpu import Device

_EMBEDDED_RECIPE, _VECTORS_RECIPE, _COSINES_RECIPE = "auto_embedded", "auto_vectors", "auto_cosines"
_VECTOR_SIZE = 384
_MAX_EMBEDDED_COLUMN_COUNT = 4
_SAMPLE_ROW_COUNT = 50_000
_BYTES_PER_TOKEN, _SPECIAL_TOKEN_COUNT, _MAX_TOKEN_COUNT = 4.5, 2, 256
_SECONDS_PER_TOKEN = {"cpu": 5.5e-4, "gpu": 1e-5}
_EMBEDDING_TIME_FRACTION, _FOLLOWER_TIME_FRACTION = 0.75, 0.2
_TRANSFORMER_TIME_FRACTION = 0.75
_SCHEDULES: list[Settings] = [*({"epochs": count} for count in (3, 2, 1.5, 1, 0.5)), {"epochs": 0.5, "layers": 3}]
# With few rows, or with a span of each, an epoch has few tokens to learn from.
_LONG_SCHEDULES: list[Settings] = [{"epochs": 6}, {"epochs": 4}]
_SMALL_ROW_COUNT = 3_000
_MIN_CROPPED_BYTES, _CROP_LENGTH = 400, 64
_MIN_UPDATE_COUNT = 50


class PretrainedTextPortfolio:
    """The models for the texts of `competition`, which has `profile`.

    Attributes:
        recipes: The recipes of the models that have been built, by name.
    """

    def __init__(self, profile: DatasetProfile, competition: Competition) -> None:
        self._profile, self._competition = profile, competition
        pairs = profile.text_pairs if profile.has_predictive_pair or has_long_text(profile) else []
        self._pairs = [pair for pair in pairs if set(pair) <= competition.table.features.keys()]
        # The order of a token set means nothing, and a name or a code has little meaning to embed.
        excluded_names = {*competition.spec.read.token_sets, *profile.dropped_columns}
        names = [name for name in profile.mean_text_bytes if has_long_text(profile) and name not in excluded_names]
        names = [name for name in names if name in competition.table.features]
        names.sort(key=lambda name: -profile.mean_text_bytes[name])
        self._columns = list(dict.fromkeys([*(self._pairs[0] if self._pairs else ()), *names]))
        del self._columns[_MAX_EMBEDDED_COLUMN_COUNT:]
        self._pairs = [pair for pair in self._pairs if set(pair) <= set(self._columns)]
        self.recipes: dict[str, RecipeCandidate] = {}

    def build_embedding_models(self, device: Device) -> list[PretrainedModel]:
        """Return the models on embeddings that are computed on `device`. The first one computes them."""
        if not self._columns or not is_installed("sentence_transformers"):
            return []
        self._add_embedding_recipes(device)
        profile, is_regression = self._profile, not self._competition.target.problem_type.predicts_probabilities
        features = [_VECTORS_RECIPE] if profile.is_text_only else [_VECTORS_RECIPE, "auto_smooth"]
        # The components are standardized, so the best penalty is of the order of their number.
        penalty = float(self.recipes[_VECTORS_RECIPE].numbers)
        kind, params = (
            ("ridge", {"alpha": 3 * penalty}) if is_regression else ("logistic", {"C": round(1 / penalty, 4)})
        )
        linear = PortfolioModel("auto_linear_embed", kind, features, 0, _EMBEDDING_TIME_FRACTION, params)
        first, followers = linear, [PortfolioModel("auto_svm_embed", "kernel_svm", features, 0)]
        if self._pairs:
            # Trees on a few cosines are both the best and the fastest model of a pair.
            first = PortfolioModel("auto_boost_embed", "boost", [SELECTED_FEATURES, _COSINES_RECIPE], 0)
            first, followers = replace(first, max_time_fraction=_EMBEDDING_TIME_FRACTION), [linear, *followers]
        setup_seconds = IMPORT_SECONDS["sentence_transformers"] + self._count_tokens() * _SECONDS_PER_TOKEN[device]
        followers = [replace(model, max_time_fraction=_FOLLOWER_TIME_FRACTION) for model in followers]
        return [
            PretrainedModel([first], setup_seconds),
            *(PretrainedModel([model], 0, first.name) for model in followers),
        ]

    def build_transformer_models(self, device: Device) -> list[PretrainedModel]:
        """Return the encoder that is fine-tuned on `device`."""
        if not self._columns or not is_installed("transformers"):
            return []
        row_count = len(self._competition.folds.splits[0].train_rows)
        byte_count = sum(self._profile.mean_text_bytes.get(name, 0) for name in self._columns)
        params: Settings = {"columns": self._columns} | get_device_settings(device)
        if device == "cpu" and byte_count > _MIN_CROPPED_BYTES:
            params["crop_length"] = _CROP_LENGTH
        has_few_tokens = "crop_length" in params or row_count < _SMALL_ROW_COUNT
        params["batch_size"] = 16 if has_few_tokens else 32
        # A classifier memorizes whole rows within a few epochs, and its probabilities then become overconfident.
        can_memorize = self._competition.target.problem_type.predicts_probabilities and "crop_length" not in params
        schedules = [*(_LONG_SCHEDULES if has_few_tokens and not can_memorize else []), *_SCHEDULES]
        versions = [
            PortfolioModel("auto_transformer", "transformer", ["raw"], 0, _TRANSFORMER_TIME_FRACTION, params | schedule)
            for schedule in schedules
            if schedule["epochs"] * row_count / params["batch_size"] >= _MIN_UPDATE_COUNT
        ]
        return [PretrainedModel(versions, IMPORT_SECONDS["transformers"])] if versions else []

    def _add_embedding_recipes(self, device: Device) -> None:
        steps: list[Settings] = [
            {"use": "embed", "columns": self._columns, "replace": False} | get_device_settings(device)
        ]
        pairs, cosine_count = [list(pair) for pair in self._pairs], len(self._pairs)
        if pairs:
            steps.append({"use": "embedding_similarity", "pairs": pairs})
        for group in self._profile.text_groups:
            if group.pair in self._pairs and set(group.by) <= self._competition.table.features.keys():
                relevance = f"{group.pair[0]}_{group.pair[1]}_embed_cosine"
                step = {"use": "embedding_group_similarity", "by": list(group.by), "columns": [group.column]}
                steps.append(step | {"stats": ["mean", "max", "std"], "relevance": relevance})
                cosine_count += 5
        self.recipes[_EMBEDDED_RECIPE] = RecipeCandidate({"step": steps})
        select_step: Settings = {"use": "select", "columns": ["*_embed_*"]}
        vector_steps = [select_step]
        if pairs:
            cosine_step = {"use": "select", "columns": ["*_embed_[!0-9]*"]}
            self.recipes[_COSINES_RECIPE] = RecipeCandidate(
                {"base": _EMBEDDED_RECIPE, "step": [cosine_step]}, cosine_count
            )
            # A linear model cannot compare two vectors by itself.
            comparison = {
                "use": "embedding_similarity",
                "pairs": pairs[:1],
                "stats": ["absolute_difference", "product"],
            }
            vector_steps = [comparison | {"replace": True}, select_step]
        settings = {"base": _EMBEDDED_RECIPE, "step": vector_steps}
        self.recipes[_VECTORS_RECIPE] = RecipeCandidate(settings, _VECTOR_SIZE * len(self._columns) + cosine_count)

    def _count_tokens(self) -> float:
        """Return about how many tokens the distinct texts have."""
        table = self._competition.table
        sample = Frame(table.features, range(table.row_count)).spread(_SAMPLE_ROW_COUNT)
        token_count = 0.0
        for name in self._columns:
            byte_counts = sample.series(name).drop_nulls().unique().str.len_bytes().to_numpy()
            token_count += (byte_counts / _BYTES_PER_TOKEN + _SPECIAL_TOKEN_COUNT).clip(max=_MAX_TOKEN_COUNT).sum()
        return token_count * table.row_count / len(sample)
