"""The base class of views."""

from typing import Any

from foldwise.errors import FoldwiseError, format_names
from foldwise.storage.columns import Frame


class View:
    """Converts a recipe's columns into the input of a learner, which therefore never sees column names.

    A learner returns a new view for each fit. The view is fitted on the training rows, applied to any rows, and pickled
    with the fitted model. A subclass implements `fit` and `apply`, and keeps its state in attributes.
    """

    takes_sparse = True
    """Whether the view accepts sparse blocks, such as the output of `tfidf`."""
    is_cacheable = False
    """Whether the trials of `tune` may share the fitted view and its output. The view must depend only on its arguments
    and frames, and give arrays in memory. A subclass does not inherit this."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.is_cacheable = vars(cls).get("is_cacheable", False)

    @property
    def feature_counts(self) -> dict[str, int]:
        """How many consecutive features each column became, in the order of a predictor's `importances()`."""
        return dict.fromkeys(getattr(self, "names", []), 1)

    def list_features(self, frame: Frame) -> list[tuple[str, str]]:
        """Return the source column and a name for each feature of the output, or nothing if they are not known.

        Args:
            frame: Any rows of the columns given to `fit`, for their roles and labels.
        """
        features = []
        for name, count in self.feature_counts.items():
            is_block = frame.columns[name].role == "sparse"
            features += [(name, f"{name}_{index}" if is_block else name) for index in range(count)]
        return features

    def check(self, frame: Frame) -> None:
        """Raise `FoldwiseError` if the view cannot convert the columns. This is called before any fit.

        Args:
            frame: The recipe's columns. Inspect only names and roles, not values.
        """
        if not frame.columns:
            raise FoldwiseError("the recipe produces no columns.")
        if names := format_names(frame.names("text")):
            raise FoldwiseError(f"the learner cannot read the raw text in {names}. Add a `tfidf` or `drop` step.")
        if not self.takes_sparse and (names := format_names(frame.names("sparse"))):
            raise FoldwiseError(f"the learner cannot read the sparse block {names}. Use a recipe without one.")

    def fit(self, frame: Frame) -> None:
        """Compute the encoding, and store it on `self`.

        Args:
            frame: The training rows of the recipe's columns, without the target. `frame.names(role)` lists the columns
                of a role. `frame.values(name)` returns floats with NaN for missing, category codes with 0 for missing,
                or a CSR matrix.
        """
        raise NotImplementedError

    def fit_with_context(self, frame: Frame, context: Frame) -> None:
        """Compute the encoding with access to unlabeled rows. Override this instead of `fit` to use them.

        Args:
            frame: The training rows, as for `fit`.
            context: The same columns on every row that an unsupervised step may read, test rows included.
        """
        self.fit(frame)

    def apply(self, frame: Frame) -> Any:
        """Encode rows with the fitted state. A row's encoding must not depend on the other rows.

        Args:
            frame: Any rows of the columns given to `fit`. Numbers may be infinite, and category codes may be unseen in
                training, including codes at or above the column's `size` at that time.

        Returns:
            The `x` that the learner receives in `fit` and `predict`, with the rows in the order of `frame`.
        """
        raise NotImplementedError
