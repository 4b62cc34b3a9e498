"""The lengths of time units."""

SECONDS_PER_DAY = 86_400
