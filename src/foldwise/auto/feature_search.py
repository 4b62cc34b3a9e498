"""Selecting the feature candidates that lower the out-of-fold loss of the reference model, a fast boosted model."""

from dataclasses import asdict

from foldwise.auto.feature_candidates import FeatureCandidate
from foldwise.auto.model_catalog import ModelCatalog
from foldwise.auto.recipes import TREES_RECIPE, RecipeCandidate
from foldwise.auto.state import AutoState
from foldwise.competition.competition import Competition
from foldwise.competition.evaluation import compute_standard_error
from foldwise.ensembles.cross_fit_plans import are_runs_prone_to_bias
from foldwise.models.runs import Run


class FeatureSearch:
    """The queue of candidates to evaluate, and the decisions about them.

    Args:
        competition: The target and metric.
        model_catalog: Receives the recipe of each candidate.
        state: Holds the decisions of earlier calls, and receives new ones.
    """

    def __init__(self, competition: Competition, model_catalog: ModelCatalog, state: AutoState) -> None:
        self._competition, self._model_catalog, self._results = competition, model_catalog, state.verdicts
        self.pending_candidates: list[FeatureCandidate] = []
        for name, result in self._results.items():
            if result["kept"]:
                model_catalog.recipe_candidates[name] = RecipeCandidate(**result["draft"])

    @property
    def selected_recipes(self) -> list[str]:
        """The names of the tree models' recipe and of the candidates selected so far."""
        return [TREES_RECIPE, *(name for name, result in self._results.items() if result["kept"])]

    def add_candidates(self, candidates: list[FeatureCandidate]) -> None:
        """Queue those of `candidates` that have no decision yet. Significant ones are evaluated first."""
        candidates = [candidate for candidate in candidates if candidate.name not in self._results]
        self._model_catalog.recipe_candidates |= {candidate.name: candidate.recipe for candidate in candidates}
        self.pending_candidates = sorted(self.pending_candidates + candidates, key=lambda item: not item.is_significant)

    def evaluate_candidate(self, candidate: FeatureCandidate, reference_run: Run, candidate_run: Run) -> bool:
        """Record and return whether `candidate` is selected, by the gain of `candidate_run` over `reference_run`.

        The gain must exceed its standard error, or only zero if the candidate is significant. With few rows or a weak
        signal, where a lucky candidate would bias the final score, it must exceed two standard errors in place of one.
        """
        competition = self._competition
        row_indices, before = reference_run.compute_mean_row_losses(competition)
        gains = before - candidate_run.compute_mean_row_losses(competition)[1]
        standard_error = compute_standard_error(gains, competition.get_row_metadata(row_indices).queries)
        margin = (2 if are_runs_prone_to_bias(competition, [reference_run]) else 1) * standard_error
        is_selected = bool(gains.mean() > (0 if candidate.is_significant else margin))
        self._record_result(candidate, is_selected, float(gains.mean() / (before.mean() or 1)))
        return is_selected

    def skip_evaluation(self, candidate: FeatureCandidate) -> None:
        """Select `candidate` without a fit if it is significant. Otherwise leave it for a call with more time."""
        if candidate.is_significant:
            self._record_result(candidate, True, None)

    def _record_result(self, candidate: FeatureCandidate, is_selected: bool, relative_gain: float | None) -> None:
        result = {"what": candidate.description, "kept": is_selected, "gain": relative_gain}
        self._results[candidate.name] = result | {"draft": asdict(candidate.recipe)}
