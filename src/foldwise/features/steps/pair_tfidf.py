"""Sparse blocks of the n-grams that the two texts of a pair share, and of those that only one has."""

from typing import Any

from foldwise.features.pair_step import PairStep
from foldwise.features.step import Outputs
from foldwise.features.steps.tfidf import Tfidf
from foldwise.storage.columns import Frame


class PairTfidf(PairStep, Tfidf):
    """Replace two texts with three sparse blocks over one vocabulary: `A_and_B_tfidf` has the smaller weight of each
    shared n-gram, and `A_not_B_tfidf` and `B_not_A_tfidf` have the n-grams that the other text lacks.
    """

    revision = 1

    def fit(self, frame: Frame) -> Any:
        from foldwise.features.text.text_batches import collect_distinct_texts

        return self.fit_vocabulary(collect_distinct_texts(frame, self.columns))

    def transform(self, frame: Frame, state: Any) -> Outputs:
        matrices = {name: self.vectorize_texts(frame.series(name), *state) for name in self.columns}
        outputs = {}
        for first, second in self.pairs:
            shared = outputs[f"{first}_and_{second}{self.suffix}"] = matrices[first].minimum(matrices[second])
            for name, other in ((first, second), (second, first)):
                outputs[f"{name}_not_{other}{self.suffix}"] = matrices[name] - matrices[name].multiply(shared.sign())
        return outputs
