"""A simulated table of phrase pairs."""

import numpy as np
import pandas as pd

_SYLLABLES = ["ba", "de", "ki", "lo", "mu", "na", "po", "ri", "sa", "tu"]
WORDS = [first + second for first in _SYLLABLES for second in _SYLLABLES]


def simulate_phrase_pairs(anchor_count=50, group_size=10):
    """Return groups of two-word phrases for each anchor. `y` is whether a phrase has a word of its anchor."""
    rng = np.random.default_rng(0)
    anchors = rng.choice(WORDS, (anchor_count, 2)).repeat(group_size, axis=0)
    phrases, labels = rng.choice(WORDS, anchors.shape), rng.integers(0, 2, len(anchors))
    phrases[labels == 1, 0] = anchors[labels == 1, 1]
    texts = {"anchor": list(map(" ".join, anchors)), "phrase": list(map(" ".join, phrases))}
    return pd.DataFrame({"id": range(len(labels)), **texts, "y": labels})
