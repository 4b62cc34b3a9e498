"""Blending the models of a forecast, never to a result that validation puts behind a naive forecast."""

from foldwise.auto.blender import Blender
from foldwise.auto.forecast_portfolio import NAIVE_KINDS
from foldwise.config import Settings
from foldwise.models.runs import Run


class ForecastBlender(Blender):
    """Submits `forecast_weights` of all models, or else the best naive forecast alone if that scores better."""

    def get_search_weights(self, runs: dict[str, Run], baseline: Run | None) -> dict[str, float]:
        return self.get_weights()

    def get_weights(self) -> dict[str, float]:
        members = self.best_run.record["members"] if self.best_run else {}
        return super().get_weights() or dict.fromkeys(members, 1.0)

    def _compute_loss(self, run: Run) -> float:
        return self._competition.metric.convert_to_error(run.score)

    def _should_replace_blend(self, run: Run) -> bool:
        # A few origins cannot tell successive blends apart, and keeping the luckiest would bias the score.
        return True

    def _build_candidate_settings(self, runs: dict[str, Run], is_nested: bool = False) -> list[Settings]:
        blend: Settings = {"method": "forecast_weights"}
        if self._is_metric_too_slow(runs):
            blend["surrogate"] = True
        candidates = [blend | {"members": sorted(runs)}]
        if naive_names := [name for name in sorted(runs) if runs[name].record["kind"] in NAIVE_KINDS]:
            best_name = min(naive_names, key=lambda name: self._compute_loss(runs[name]))
            candidates.append({"method": "mean", "members": [best_name]})
        return candidates
