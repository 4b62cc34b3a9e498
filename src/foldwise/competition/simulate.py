"""A simulated click log with the columns and file layout of Kaggle's Avazu competition."""

from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa

from foldwise.errors import FoldwiseError
from foldwise.storage.atomic import write_atomically
from foldwise.utils.progress import track_progress

INTERACTION_PAIRS = (("site_category", "C21"), ("device_model", "C18"), ("app_category", "C19"))

_TRAIN_DAYS = 10
_MIN_ROWS = 1_000
_BLOCK_ROWS = 250_000
_START_TIME = datetime(2014, 10, 21)
_SITE_COUNT, _APP_COUNT = 4_000, 8_000
_CAMPAIGN_COUNT, _ADS_PER_CAMPAIGN = 400, 6
_FILE_NAMES = ("train.csv", "test.csv", "sampleSubmission.csv", "answers.csv")

# Avazu writes these where a row has no site, app or device. Here they represent level 0.
_PLACEHOLDERS = {"site_id": 0x85F751FD, "app_id": 0xECAD2386, "device_id": 0xA99F214A}
# Integer columns are written as their level plus this offset, and the others as eight hex digits.
_INTEGER_OFFSETS = {
    "C1": 1001, "banner_pos": 0, "device_type": 0, "device_conn_type": 0, "C14": 15000, "C15": 300,
    "C16": 50, "C17": 1700, "C18": 0, "C19": 33, "C20": 100000, "C21": 13,
}  # fmt: skip
# The standard deviation of each column's main effect on the log odds of a click.
_MAIN_EFFECT_STDS = {
    "banner_pos": 0.1, "site_id": 0.45, "site_category": 0.2, "app_id": 0.45, "app_category": 0.2,
    "device_ip": 0.35, "device_model": 0.2, "device_conn_type": 0.1, "C14": 0.15, "C16": 0.15,
    "C17": 0.3, "C20": 0.05, "C21": 0.15,
}  # fmt: skip
_BASE_LOG_ODDS, _DAILY_DRIFT = -1.9, 0.06
_PAIR_EFFECT, _PAIR_RANK = 0.5, 2


def simulate_click_log(
    output_directory: Path, row_count: int, seed: int = 0, pair_count: int = len(INTERACTION_PAIRS)
) -> None:
    """Write ten days of training rows, a tenth as many test rows from the next day, and their answers.

    Args:
        output_directory: Where to write the files. Only previously simulated files are overwritten.
        row_count: The number of training rows.
        seed: The random seed.
        pair_count: How many of INTERACTION_PAIRS affect the click probability.
    """
    if row_count < _MIN_ROWS:
        raise FoldwiseError(f"The simulation needs at least {_MIN_ROWS:,} rows, but rows={row_count:,}.")
    if not 0 <= pair_count <= len(INTERACTION_PAIRS):
        raise FoldwiseError(f"Between 0 and {len(INTERACTION_PAIRS)} pairs can be planted, but pairs={pair_count}.")
    paths, marker_path = [output_directory / name for name in _FILE_NAMES], output_directory / "SIMULATED.txt"
    for path in paths:
        if path.exists() and not marker_path.exists():
            raise FoldwiseError(f"{path} exists and was not simulated. Choose another directory.")

    output_directory.mkdir(parents=True, exist_ok=True)
    pair_names = ", ".join(" x ".join(pair) for pair in INTERACTION_PAIRS[:pair_count]) or "none"
    marker_path.write_text(f"Simulated data: {row_count} rows, seed {seed}.\nPlanted pairs: {pair_names}\n", "utf-8")
    model = _ClickModel(row_count, seed, pair_count)
    with ExitStack() as stack:
        temporary_paths = [stack.enter_context(write_atomically(path)) for path in paths]
        train, test, sample, answers = (stack.enter_context(path.open("wb")) for path in temporary_paths)
        for hour, block_size in track_progress(list(_iter_hourly_blocks(row_count)), "simulating"):
            block = model.generate_impressions(hour, block_size)
            if hour < _TRAIN_DAYS * 24:
                _append_csv(train, block)
            else:
                _append_csv(test, block.drop("click"))
                _append_csv(sample, block.select("id", click=0.5))
                _append_csv(answers, block.select("id", "click"))


def _append_csv(file: IO[bytes], frame: pl.DataFrame) -> None:
    file.write(frame.write_csv(include_header=file.tell() == 0).encode())


def _iter_hourly_blocks(train_row_count: int) -> Iterator[tuple[int, int]]:
    """Yield the hour and the row count of each block. Traffic follows a daily cycle."""
    train_hours, test_hours = np.arange(_TRAIN_DAYS * 24), _TRAIN_DAYS * 24 + np.arange(24)
    for hours, row_count in ((train_hours, train_row_count), (test_hours, train_row_count // _TRAIN_DAYS)):
        cumulative_traffic = np.cumsum(1.0 - 0.45 * np.cos(2 * np.pi * hours / 24))
        hourly_counts = np.diff(np.rint(cumulative_traffic / cumulative_traffic[-1] * row_count).astype(int), prepend=0)
        for hour, hourly_count in zip(hours.tolist(), hourly_counts.tolist(), strict=True):
            for offset in range(0, hourly_count, _BLOCK_ROWS):
                yield hour, min(_BLOCK_ROWS, hourly_count - offset)


class _ClickModel:
    """Publishers, users and campaigns. Each attribute is a hash of its entity's id, so no lookup table is stored."""

    def __init__(self, row_count: int, seed: int, pair_count: int) -> None:
        self._seed = seed
        self._interaction_pairs = INTERACTION_PAIRS[:pair_count]
        self._user_count = max(row_count // 6, 100)
        self._rng = np.random.default_rng(seed)
        self._generated_row_count = 0

    def generate_impressions(self, hour: int, row_count: int) -> pl.DataFrame:
        levels = self._sample_levels(hour // 24, row_count)
        click_probabilities = 1 / (1 + np.exp(-self._compute_log_odds(levels, hour)))
        ids = self._hash_levels("id", self._generated_row_count + np.arange(row_count))
        self._generated_row_count += row_count
        clicks = (self._rng.random(row_count) < click_probabilities).astype(np.int8)
        hours = np.full(row_count, int(f"{_START_TIME + timedelta(hours=hour):%y%m%d%H}"))
        features = {name: self._format_levels(name, values) for name, values in levels.items()}
        return pl.DataFrame({"id": ids, "click": clicks, "hour": hours, **features})

    def _sample_levels(self, day: int, row_count: int) -> dict[str, np.ndarray]:
        def draw_uniform() -> np.ndarray:
            return self._rng.random(row_count)

        is_app = draw_uniform() < 0.36
        site = np.where(is_app, 0, 1 + _map_to_zipf_levels(draw_uniform() ** 1.5, _SITE_COUNT))
        app = np.where(is_app, 1 + _map_to_zipf_levels(draw_uniform() ** 1.5, _APP_COUNT), 0)
        publisher = site + app * (_SITE_COUNT + 1)
        # A third of the traffic comes from users who exist on that day only.
        new_user = (1 + day) * self._user_count + (draw_uniform() * self._user_count / 4).astype(np.int64)
        user = np.where(draw_uniform() < 0.33, new_user, (draw_uniform() ** 3 * self._user_count).astype(np.int64))
        # Each day, one slot in eight gets a new campaign.
        slot = _map_to_zipf_levels(draw_uniform() ** 0.7, _CAMPAIGN_COUNT)
        campaign = slot + _CAMPAIGN_COUNT * ((day + slot) // 8 - slot // 8)
        return {
            "C1": self._compute_attribute("C1", publisher, 7),
            "banner_pos": self._compute_attribute("banner_pos", publisher, 4),
            "site_id": site,
            "site_domain": site * 3 // 4,
            "site_category": self._compute_attribute("site_category", site, 24),
            "app_id": app,
            "app_domain": self._compute_attribute("app_domain", app, 500),
            "app_category": self._compute_attribute("app_category", app, 32),
            "device_id": np.where(is_app & (self._hash_to_uniform("has id", user) < 0.5), 1 + user, 0),
            "device_ip": user,
            "device_model": self._compute_attribute("device_model", user, 6_000),
            "device_type": self._compute_attribute("device_type", user, 4),
            "device_conn_type": _map_to_zipf_levels(draw_uniform() ** 2, 4),
            "C14": campaign * _ADS_PER_CAMPAIGN + _map_to_zipf_levels(draw_uniform(), _ADS_PER_CAMPAIGN),
            "C15": self._compute_attribute("C15", campaign, 8),
            "C16": self._compute_attribute("C16", campaign, 9),
            "C17": campaign,
            "C18": self._compute_attribute("C18", campaign, 4),
            "C19": self._compute_attribute("C19", campaign, 60),
            "C20": _map_to_zipf_levels(draw_uniform() ** 2, 170),
            "C21": self._compute_attribute("C21", campaign, 60),
        }

    def _compute_log_odds(self, levels: dict[str, np.ndarray], hour: int) -> np.ndarray:
        log_odds = np.full(len(levels["C1"]), _BASE_LOG_ODDS + 0.1 * np.sin(2 * np.pi * hour / 24))
        for name, std in _MAIN_EFFECT_STDS.items():
            log_odds += std * self._compute_effect(name, levels[name])
        for day in range(hour // 24):
            log_odds += _DAILY_DRIFT * self._compute_effect(f"drift {day}", levels["C17"])
        for pair in self._interaction_pairs:
            for factor in range(_PAIR_RANK):
                left, right = (self._compute_effect(f"{name} {factor}", levels[name]) for name in pair)
                log_odds += _PAIR_EFFECT / np.sqrt(_PAIR_RANK) * (left * right)
        return log_odds

    def _format_levels(self, name: str, levels: np.ndarray) -> pl.Series:
        if name in _INTEGER_OFFSETS:
            return pl.Series(levels + _INTEGER_OFFSETS[name])
        hashes = self._hash_levels(name, levels).astype(">u4")
        if name in _PLACEHOLDERS:
            hashes[levels == 0] = _PLACEHOLDERS[name]
        buffers = [None, pa.py_buffer(hashes.tobytes())]
        return pl.Series(pa.FixedSizeBinaryArray.from_buffers(pa.binary(4), len(hashes), buffers)).bin.encode("hex")

    def _compute_attribute(self, name: str, entity_ids: np.ndarray, level_count: int) -> np.ndarray:
        return _map_to_zipf_levels(self._hash_to_uniform(name, entity_ids), level_count)

    def _compute_effect(self, name: str, levels: np.ndarray) -> np.ndarray:
        """Return a fixed pseudorandom value for each of `levels`, with mean 0 and variance 1."""
        return (self._hash_to_uniform(f"effect {name}", levels) - 0.5) * np.sqrt(12)

    def _hash_to_uniform(self, name: str, levels: np.ndarray) -> np.ndarray:
        return (self._hash_levels(name, levels) >> np.uint64(11)) / 2.0**53

    def _hash_levels(self, name: str, levels: np.ndarray) -> np.ndarray:
        salt = np.random.SeedSequence([self._seed, *name.encode()]).generate_state(1, np.uint64)[0]
        hashes = (levels.astype(np.uint64) + salt) * np.uint64(0x9E3779B97F4A7C15)
        hashes = (hashes ^ (hashes >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        return hashes ^ (hashes >> np.uint64(32))


def _map_to_zipf_levels(uniform: np.ndarray, level_count: int) -> np.ndarray:
    """Map `uniform` draws to levels in [0, level_count) whose frequency is proportional to 1 / rank."""
    return np.minimum((level_count + 1.0) ** uniform - 1, level_count - 1).astype(np.int64)
