"""The contents of a run's `run.json`. Key names are a stored format, and a new key must be optional."""

from typing import NotRequired, TypedDict

from foldwise.config import Settings


class RunMetadata(TypedDict):
    """The keys that are known before fitting.

    Attributes:
        name: The name of the model or ensemble when it was first run.
        kind: A model's learner, or an ensemble's method.
        settings: Its settings, with defaults filled in.
        recipe: For a model, the result of `Recipe.describe_lineage`.
        code: For a model, the key of its user-defined learner's code, or None.
        fit_revision: For a model, `release_runs.FIT_REVISION`. Runs of release 0.1.0 have none.
        recipe_seconds: For a model, the duration of building its datasets.
        unprocessed_key: For a post-processed model, the key that it would otherwise have.
        input_keys: For a model, the key of the file, code or run that each of its settings names, by setting.
        members: For an ensemble, each member's run key by name, in the order in which they are combined.
    """

    name: str
    kind: str
    settings: Settings
    recipe: NotRequired[Settings]
    code: NotRequired[str | None]
    fit_revision: NotRequired[int]
    recipe_seconds: NotRequired[float]
    unprocessed_key: NotRequired[str]
    input_keys: NotRequired[dict[str, str]]
    members: NotRequired[dict[str, str]]


class RunDetails(TypedDict, total=False):
    """The keys that only some fits produce.

    Attributes:
        libraries: The version of each library that the learner used.
        rounds: By split name, the number of rounds that early stopping chose for each head.
        calibrators: By split name, the fields of its `Calibrator`.
        importances: Each column's fraction of the total gain. Empty if the learner reports none.
        weighting: For each target, an ensemble's `weights` in the order of `members`, and its method's other results.
        expected_gain: The fraction by which the test loss should be lower than the out-of-fold loss.
    """

    libraries: dict[str, str]
    rounds: dict[str, list[int]]
    calibrators: dict[str, Settings]
    importances: dict[str, float]
    weighting: list[Settings]
    expected_gain: float


class RunRecord(RunMetadata, RunDetails):
    """A whole `run.json`, apart from the format version that every stored record has.

    Attributes:
        metric: The metric's name.
        score: The mean of `fold_scores`.
        std: The standard deviation of `fold_scores`.
        fold_scores: The score of each split, by repeat and then by fold. None where the metric is undefined.
        block_scores: The scores of independent blocks of rows, for confidence intervals. None likewise.
        seconds: The duration of fitting and scoring.
        finished: The UTC time at which it finished, in ISO 8601 format.
        table: The key of the parsed table.
        folds: The key of the fold assignment.
        quick: Whether only one fold was held out.
        competition: The value of `Competition.metadata`, from which a later change is described.
        git: The workspace's commit, or None outside a repository.
        target: The target's `names`, `task` and `classes`.
        prediction: "probability" or "value".
        decision: The fields of the `DecisionRule` for the test rows.
    """

    metric: str
    score: float
    std: float
    fold_scores: list[float | None]
    block_scores: list[float | None]
    seconds: float
    finished: str
    table: str
    folds: str
    quick: bool
    competition: Settings
    git: str | None
    target: Settings
    prediction: str
    decision: Settings
