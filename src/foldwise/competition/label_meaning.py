"""Which of two class labels is the positive one, judged by their words and by the name of their column."""

import re
import unicodedata

from foldwise.competition.target import normalize_label

# Each negative answer with its positive one.
ANSWER_PAIRS = {
    "no": "yes",
    "n": "y",
    "false": "true",
    "f": "t",
    "negative": "positive",
    "neg": "pos",
    "absent": "present",
    "absence": "presence",
    "-": "+",
    "off": "on",
    "non": "oui",
    "nein": "ja",
}
_NEGATING_WORDS = {"not", "no", "non", "never", "without", "none", "t", "negative", "neg", "absent", "absence", "false"}
_NEGATING_PREFIXES = ("un", "non", "not", "no", "in", "im", "ir", "il", "dis")
# Words for the condition in which nothing was detected or happened, and for what is detected or happens.
_BASELINE_WORDS = {"normal", "benign", "healthy", "ham", "legit", "legitimate", "genuine", "clean", "safe", "control"}
_BASELINE_WORDS |= {"other", "stayed", "stay", "retained", "existing", "rejected", "denied", "declined"}
_BASELINE_WORDS |= {"low", "below", "under", "less", "<", "≤", "loss", "lose", "lost"}
_EVENT_WORDS = {"fraud", "fraudulent", "spam", "malignant", "malicious", "phishing", "attack", "anomaly", "abnormal"}
_EVENT_WORDS |= {"churn", "churned", "attrited", "exited", "default", "defaulted", "sick", "disease", "diseased"}
_EVENT_WORDS |= {"toxic", "poisonous", "defective", "approved", "accepted", "success", "successful", "survived"}
_EVENT_WORDS |= {"high", "above", "over", "more", ">", "≥", "win", "won", "yes", "true", "positive", "present"}
_MIN_STEM_LENGTH = 5


def fold_label(label: str) -> float | str:
    """Return a value that is equal for labels that differ only in case, padding, number format or a final period."""
    text = unicodedata.normalize("NFC", label).strip().casefold()
    return normalize_label(text.removesuffix(".") or text)


def split_words(text: str) -> list[str]:
    """Split `text`, in any case convention, into lowercase words, numbers and comparison signs."""
    return re.findall(r"[^\W\d_]+|\d+|[<>≤≥]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def find_affirmative_label(labels: list[str]) -> int | None:
    """Return the index of yes, true or the like, if the two `labels` are a pair of opposite answers."""
    first, second = (label.strip().casefold().removesuffix(".") for label in labels)
    return 1 if ANSWER_PAIRS.get(first) == second else 0 if ANSWER_PAIRS.get(second) == first else None


def find_positive_label(labels: list[str], column_names: list[str]) -> int | None:
    """Return the index of the positive one of two `labels`, or None if their meaning does not show it.

    Args:
        labels: The two class labels.
        column_names: The names of columns that hold the labels or their probability, the most specific first.
    """
    first, second = map(fold_label, labels)
    if isinstance(first, float) and isinstance(second, float):
        return int(second > first)
    if (index := find_affirmative_label(labels)) is not None:
        return index
    words = [split_words(label) for label in labels]
    for name in column_names:
        if (index := _find_named_label(words, split_words(name))) is not None:
            return index
    return _find_event_label(words)


def _find_named_label(words: list[list[str]], name_words: list[str]) -> int | None:
    """Return the index of the label whose own words the column's name contains: `fraud` and `is_fraud` name Fraud."""
    if _select_index([_is_negation(words[index], words[1 - index]) for index in (0, 1)]) is not None:
        # The negated label contains the other, so the name must match in full, and the longer match wins.
        match_lengths = [len("".join(label)) * _contains_words(name_words, label) for label in words]
        return _select_index([0 < length == max(match_lengths) for length in match_lengths])
    own_words = [[word for word in words[index] if word not in words[1 - index]] for index in (0, 1)]
    # A single letter, such as the y of a column named y, is a coincidence.
    return _select_index([len("".join(label)) > 1 and _contains_words(name_words, label) for label in own_words])


def _contains_words(name_words: list[str], label_words: list[str]) -> bool:
    return all(any(_has_same_stem(word, name_word) for name_word in name_words) for word in label_words)


def _has_same_stem(word: str, other: str) -> bool:
    stem_length = max(_MIN_STEM_LENGTH, min(len(word), len(other)) - 2)
    return word[:stem_length] == other[:stem_length]


def _find_event_label(words: list[list[str]]) -> int | None:
    negated_index = _select_index([_is_negation(words[index], words[1 - index]) for index in (0, 1)])
    if negated_index is not None:
        # Healthy against unhealthy may go either way.
        return None if _BASELINE_WORDS.issuperset(words[1 - negated_index]) else 1 - negated_index
    first, second = set(words[0]).difference(words[1]), set(words[1]).difference(words[0])
    pairs = ((first, second), (second, first))
    return _select_index([bool(own & _EVENT_WORDS or other & _BASELINE_WORDS) for own, other in pairs])


def _is_negation(words: list[str], other_words: list[str]) -> bool:
    """Return whether the label of `words` negates that of `other_words`, by a word or by a prefix."""
    # A first "t" is a label of its own, and a later one is the end of "didn't".
    own_words = set(words[1:] if words[:1] == ["t"] else words).difference(other_words)
    prefixed_words = {prefix + word for prefix in _NEGATING_PREFIXES for word in other_words if len(word) > 2}
    return bool(own_words & (_NEGATING_WORDS | prefixed_words))


def _select_index(flags: list[bool]) -> int | None:
    return flags.index(True) if sum(flags) == 1 else None
