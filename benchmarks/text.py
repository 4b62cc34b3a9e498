"""TF-IDF of 1M simulated documents against scikit-learn, and the latency of a served text model."""

import re
import statistics
import subprocess
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.arena import ARENA, init_workspace
from benchmarks.measure import FOLDWISE, delete_outputs, measure_duration, measure_median_durations, print_table
from foldwise.config.toml_files import format_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.features.recipe import RecipeLoader
from foldwise.storage.atomic import write_text

DOCUMENT_COUNT, VOCABULARY_SIZE = 1_000_000, 100_000
TFIDF_STEP = {"use": "tfidf", "ngrams": 2, "min_length": 2, "tf": "count", "min_rows": 2, "max_words": 100_000_000}


def run_benchmark(work_directory: Path) -> None:
    _measure_tfidf(work_directory / "tfidf")
    if ARENA.is_dir():
        _measure_latency(work_directory / "served")


def _simulate_documents() -> pl.Series:
    """Return documents of 5 to 35 words, whose frequencies follow Zipf's law."""
    rng, alphabet = np.random.default_rng(0), list("abcdefghijklmnoprstuvyéA")
    vocabulary = pl.Series(["".join(rng.choice(alphabet, rng.integers(2, 10))) for _ in range(VOCABULARY_SIZE)])
    lengths, weights = rng.integers(5, 36, DOCUMENT_COUNT), 1 / np.arange(2.7, VOCABULARY_SIZE + 2.7)
    words = vocabulary.gather(rng.choice(VOCABULARY_SIZE, lengths.sum(), p=weights / weights.sum()))
    table = pl.DataFrame({"document": np.arange(DOCUMENT_COUNT).repeat(lengths), "text": words})
    return table.group_by("document", maintain_order=True).agg(pl.col("text").str.join(" "))["text"]


def _measure_tfidf(workspace: Path) -> None:
    texts = _simulate_documents()
    settings = {"train": "t.parquet", "target": "y", "metric": "auc", "columns": {"text": "text"}}
    write_text(workspace / "competition/competition.toml", format_toml(settings))
    pl.DataFrame({"text": texts, "y": np.arange(DOCUMENT_COUNT) % 2}).write_parquet(workspace / "competition/t.parquet")
    text_list, results = texts.to_list(), {}

    def run_foldwise() -> None:
        builder = Builder(Catalog(workspace))
        recipe = RecipeLoader(builder.competition, {"words": {"step": [TFIDF_STEP]}}).get_recipe("words")
        dataset = builder.datasets.get_dataset(recipe, builder.competition.folds.splits[0])
        results["foldwise"] = dataset.get_frame(range(DOCUMENT_COUNT))

    def run_sklearn() -> None:
        results["sklearn"] = TfidfVectorizer(ngram_range=(1, 2), min_df=2, dtype=np.float32).fit_transform(text_list)

    functions = {"foldwise": run_foldwise, "sklearn": run_sklearn}
    durations = measure_median_durations(functions, setup=lambda: delete_outputs(workspace, ".cache/steps"))
    actual, expected = results["foldwise"].values("text_tfidf"), results["sklearn"]
    assert (actual.shape, actual.nnz) == (expected.shape, expected.nnz)
    # The column order differs, which affects neither the Gram matrix of the rows nor the sorted values.
    gram_difference = abs(actual[::500] @ actual[::500].T - expected[::500] @ expected[::500].T).max()
    value_difference = np.abs(np.sort(actual.data) - np.sort(expected.data)).max()
    row = [
        f"{actual.shape[1]:,}",
        f"{durations['foldwise']:.1f} s",
        f"{durations['sklearn']:.1f} s",
        f"{durations['sklearn'] / durations['foldwise']:.1f}x",
        f"{max(gram_difference, value_difference):.0e}",
    ]
    print_table(["n-grams", "foldwise", "scikit-learn", "ratio", "largest difference"], [row])


def _measure_latency(workspace: Path) -> None:
    init_workspace("spooky-authors", "logloss", workspace)
    texts = pl.read_csv(ARENA / "spooky-authors/data/test.csv")["text"][:200]
    rows = []
    for name in ("bayes", "weighted", "logistic"):
        command = [FOLDWISE, "-C", workspace, "serve", name, "--port", "0"]
        with (
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
            httpx.Client(trust_env=False) as client,
        ):
            url = next(match[0] for line in server.stderr if (match := re.search(r"http://\S+/", line))) + "predict"
            latencies_ms = [1e3 * measure_duration(partial(_post_text, client, url, text)) for text in texts]
            server.terminate()
        rows.append([name, f"{statistics.median(latencies_ms):.1f} ms", f"{np.quantile(latencies_ms, 0.99):.1f} ms"])
    print_table(["model", "median latency", "99th percentile"], rows)


def _post_text(client: httpx.Client, url: str, text: str) -> None:
    client.post(url, json={"text": text}).raise_for_status()
