"""`log`: the submissions, how well their out-of-fold scores track the leaderboard, and the final two to select."""

import math

import numpy as np

from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Row
from foldwise.errors import FoldwiseError
from foldwise.models.run_history import format_run_reference
from foldwise.models.runs import Run
from foldwise.submissions.log import LogEntry, SubmissionLog, format_reference

_MIN_SUBMISSIONS_FOR_AGREEMENT = 3
_MAX_TIED_CANDIDATES = 20


def annotate_submission(
    log: SubmissionLog, name: str, note: str | None, public: float | None, private: float | None
) -> None:
    """Record in `log` whichever of `note`, `public` and `private` are not None for the submission `name`."""
    if not all(math.isfinite(score) for score in (public, private) if score is not None):
        raise FoldwiseError(f"Leaderboard scores must be finite numbers, got {public=} and {private=}.")
    fields = {"note": note, "public": public, "private": private}
    if provided := {key: value for key, value in fields.items() if value is not None}:
        log.annotate_entry(log.find_entry(name), **provided)


class SubmissionHistory:
    """The distinct files in the submission log of `builder`.

    `comparable_entries` are those that were scored on the current folds and that Kaggle did not reject.
    """

    def __init__(self, builder: Builder) -> None:
        self._metric, self._log = builder.competition.metric, builder.submissions.log
        self._entries = list({entry["hash"]: entry for entry in self._log.read_entries()}.values())
        store, history = builder.competition.store, builder.catalog.history
        self._runs = {entry["run"]: run for entry in self._entries if (run := Run.find_by_key(store, entry["run"]))}
        comparable_keys = {key for key, run in self._runs.items() if not history.describe_mismatch(run)}
        accepted_entries = [entry for entry in self._entries if not _is_rejected(entry)]
        self.comparable_entries = [entry for entry in accepted_entries if entry["run"] in comparable_keys]

    def build_table_rows(self, name: str | None = None) -> list[Row]:
        """Return a row for each submission, or only for the submission `name` (NAME or NAME@hash)."""
        selected_hash = self._log.find_entry(name)["hash"] if name else None
        return [self._build_row(entry) for entry in self._entries if selected_hash in (None, entry["hash"])]

    def build_summary(self) -> dict[str, str]:
        """Return, by topic, the agreement with each leaderboard and the two suggested final submissions."""
        summary = {leaderboard: self._describe_score_agreement(leaderboard) for leaderboard in ("public", "private")}
        if ranked := sorted(self.comparable_entries, key=lambda entry: self._metric.convert_to_error(entry["score"])):
            summary["first pick"] = f"{format_reference(ranked[0])}: the best out of fold."
            summary["second pick"] = self._select_second_submission(ranked[0], ranked[1:])
        if missing_count := sum(entry["run"] not in self._runs for entry in self._entries):
            summary["not ranked"] = (
                f"{missing_count} without a run in runs/. Copy the runs, or rebuild them with blend."
            )
        return {topic: text for topic, text in summary.items() if text}

    def _build_row(self, entry: LogEntry) -> Row:
        run, remarks = self._runs.get(entry["run"]), [entry.get("note")]
        if _is_rejected(entry):
            remarks.append(f"(rejected: {entry['rejected']})")
        elif not run:
            remarks.append("(its run is not in runs/)")
        elif entry not in self.comparable_entries:
            remarks.append("(other folds or data)")
        return {
            "submission": format_reference(entry),
            "written": entry["written"][:16].replace("T", " "),
            "oof": entry["score"],
            "public": entry.get("public"),
            "private": entry.get("private"),
            "run": format_run_reference(run) if run else entry["run"],
            "members": len(entry["members"]),
            "note": " ".join(filter(None, remarks)),
        }

    def _describe_score_agreement(self, leaderboard: str) -> str:
        """Count the pairs that `leaderboard` and the out-of-fold score rank concordantly, as in Kendall's tau."""
        entries = [entry for entry in self.comparable_entries if leaderboard in entry]
        if len(entries) < _MIN_SUBMISSIONS_FOR_AGREEMENT:
            return ""
        scores = np.array([[entry["score"], entry[leaderboard]] for entry in entries])
        offsets = scores[:, 1] - scores[:, 0]
        signs = np.sign(scores[:, None] - scores).prod(axis=2)[np.triu_indices(len(scores), 1)]
        return (
            f"puts {np.count_nonzero(signs > 0)} of {np.count_nonzero(signs)} pairs in the out-of-fold order. "
            f"It is {offsets.mean():+.5f} from that score, with a spread of {offsets.std(ddof=1):.5f}."
        )

    def _select_second_submission(self, best: LogEntry, others: list[LogEntry]) -> str:
        """Describe the entry of `others`, sorted best first, that hedges against the folds being wrong about `best`."""
        scored = [entry for entry in self.comparable_entries if "public" in entry]
        public_best = min(scored, key=lambda entry: self._metric.convert_to_error(entry["public"]), default=best)
        if public_best is not best:
            return f"{format_reference(public_best)}: the best on the public leaderboard."
        best_run = self._runs[best["run"]]
        tied = [entry for entry in others if not self._runs[entry["run"]].compute_score_difference(best_run).is_clear]
        if not tied:
            return f"{format_reference(others[0])}: the next best out of fold." if others else ""
        best_predictions = best_run.read_test_predictions()

        def compute_distance(entry: LogEntry) -> float:
            return float(np.abs(self._runs[entry["run"]].read_test_predictions() - best_predictions).mean())

        farthest = max(tied[:_MAX_TIED_CANDIDATES], key=compute_distance)
        return (
            f"{format_reference(farthest)}: the least correlated with the first, among those not significantly worse."
        )


def _is_rejected(entry: LogEntry) -> bool:
    """Return whether no upload of the file was scored. A rejection applies to one upload, not to the file."""
    return "rejected" in entry and "public" not in entry and "private" not in entry
