"""Greedy ensemble selection with replacement (Caruana et al., 2004)."""

import numpy as np
from pydantic import Field

from foldwise.config import Settings
from foldwise.ensembles.objectives import BlendObjective
from foldwise.ensembles.weighted import WeightedMethod


class HillClimb(WeightedMethod):
    """Greedy ensemble selection: each step adds the member that lowers the loss most, and the best step is kept."""

    steps: int = Field(50, ge=1, le=10_000)
    """The number of steps. A member may be added repeatedly, so weights have a resolution of about 1 / `steps`."""

    def fit_weights(self, objective: BlendObjective, row_count: int) -> Settings:
        picks, losses = [], []
        for _ in range(self.steps if objective.member_count > 1 else 1):
            candidate_losses = objective.compute_candidate_losses()
            picks.append(int(np.argmin(candidate_losses)))
            losses.append(float(candidate_losses[picks[-1]]))
            objective.add_member(picks[-1])
        best_picks = picks[: 1 + int(np.argmin(losses))]
        weights = np.bincount(best_picks, minlength=objective.member_count) / len(best_picks)
        return {"weights": weights.tolist(), "picks": picks, "losses": losses}
