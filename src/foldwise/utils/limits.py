"""Input limits. Each is far above normal use, and is checked before the work that it guards."""

MAX_COLUMNS = 50_000
MAX_CLASSES = 1_000
# Boosters store squared errors in single precision.
MAX_TARGET_MAGNITUDE = 1e18
MAX_ROW_BYTES = 1 << 22
MAX_CROSSES = 5_000
MAX_EXPRESSION_DEPTH = 50
# The time that polars takes to parse SQL grows with the cube of its length.
MAX_EXPRESSION_TOKENS = 1_000
# The ratio of an archive's uncompressed to its compressed size. It is checked only above the threshold.
MAX_COMPRESSION_RATIO = 500
COMPRESSION_CHECK_THRESHOLD_BYTES = 100_000_000
