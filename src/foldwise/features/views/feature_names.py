"""Column names as the boosting libraries accept them."""

import re

# LightGBM or XGBoost rejects a name with one of these, and LightGBM replaces white space itself.
_RESERVED_PATTERN = r'[\[\]{}<":,\s]'


def format_plain_names(names: list[str]) -> list[str]:
    """Return `names` with "_" for each reserved character. If two become equal, each gets its index as a suffix."""
    plain_names = [re.sub(_RESERVED_PATTERN, "_", name) for name in names]
    if len(set(plain_names)) == len(names):
        return plain_names
    return [f"{name}_{index}" for index, name in enumerate(plain_names)]
