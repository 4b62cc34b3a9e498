"""The state that persists between `auto` calls, apart from the recipe and model files."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.storage.store import read_record, write_record


@dataclass
class AutoState:
    """Measurements and decisions of earlier calls. The field names are the keys of `runs/auto/KEY.json`.

    Attributes:
        speeds: For each learner, the ratio of its measured runtime to its estimated runtime.
        verdicts: For each feature candidate, its description ("what"), whether it was selected ("kept"), the relative
            fall in loss if that was measured ("gain"), and the fields of its `RecipeCandidate` ("draft").
        pace: The reference model's best number of rounds times its learning rate.
        passes: A moving average of the number of epochs that neural networks trained for.
        variations: The number of model variants sampled so far, which seeds the next one.
    """

    speeds: dict[str, float] = field(default_factory=dict)
    verdicts: dict[str, Settings] = field(default_factory=dict)
    pace: float = 12.0
    passes: float = 14.0
    variations: int = 0

    @classmethod
    def load(cls, competition: Competition) -> "AutoState":
        """Return the stored state for `competition`, or the initial state if there is none."""
        return cls(**read_record(_get_state_path(competition))) if _get_state_path(competition).exists() else cls()

    def save(self, competition: Competition) -> None:
        """Store the state for `competition`."""
        write_record(_get_state_path(competition), asdict(self))

    def get_runtime_ratio(self, kind: str) -> float:
        """Return the runtime ratio of the learner `kind`. If it has not run, return the root of the median ratio."""
        default = sorted(self.speeds.values())[len(self.speeds) // 2] ** 0.5 if self.speeds else 1.0
        return self.speeds.get(kind, default)

    def update_runtime_ratio(self, kind: str, runtime_ratio: float) -> None:
        """Add a measured `runtime_ratio` to the geometric moving average of the learner `kind`."""
        self.speeds[kind] = (self.speeds.get(kind, runtime_ratio) * runtime_ratio**2) ** (1 / 3)


def _get_state_path(competition: Competition) -> Path:
    return competition.store.get_result_directory("auto", competition.key).with_suffix(".json")
