import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from step_helpers import apply_step, assert_close

from foldwise import FoldwiseError

WORDS = ["cat", "dog", "fox", "owl", "eel", "bee", "ant"]


def simulate_groups(row_count, group_count, seed=0):
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(WORDS, rng.integers(0, 4))) for _ in range(row_count)]
    groups = rng.integers(0, group_count, row_count).astype(str)
    relevances = np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(1, 1, row_count))
    return pd.DataFrame({"g": groups, "t": texts, "r": relevances})


def compute_reference_stats(table, vectors):
    """Return each row's statistics from all the other distinct texts of its group. `vectors` are by text."""
    rows = []
    for group, text in zip(table["g"], table["t"], strict=True):
        others = table[(table["g"] == group) & ~table["t"].isin([text, ""])].groupby("t")["r"].mean()
        cosines = pd.Series([vectors[text] @ vectors[other] for other in others.index if text], dtype=float)
        stats = {"count": len(others), "mean": cosines.mean(), "max": cosines.max(), "std": cosines.std(ddof=0)}
        if len(cosines):
            cosines, relevances = cosines[others.notna().to_numpy()].to_numpy(), others.dropna().to_numpy()
            with np.errstate(invalid="ignore"):
                stats["weighted"] = relevances.clip(0) @ cosines / relevances.clip(0).sum()
                stats["neighbors"] = cosines.clip(0) ** 2 @ relevances / (cosines.clip(0) ** 2).sum()
        rows.append(stats if text else {})
    return pd.DataFrame(rows)


def add_embeddings(table, name="t"):
    """Return `table` with simulated embeddings of the column `name`, and their unit vectors by text."""
    vectors = {text: np.random.default_rng(list(text.encode())).normal(size=3) for text in table[name]}
    components = {f"{name}_embed_{index + 1}": [vectors[text][index] for text in table[name]] for index in range(3)}
    return table.assign(**components), {text: vector / np.linalg.norm(vector) for text, vector in vectors.items()}


def test_group_similarity_in_several_batches_matches_all_pairs(monkeypatch):
    monkeypatch.setattr("foldwise.features.text.text_batches.BATCH_BYTES", 150)
    table = simulate_groups(90, 16)
    texts = sorted(set(table["t"]) - {""})
    vectors = dict(zip(texts, TfidfVectorizer(sublinear_tf=True).fit_transform(texts).toarray(), strict=True))
    outputs = apply_step("group_similarity", table, by=["g"], relevance="r")
    for stat, expected in compute_reference_stats(table, vectors).items():
        assert_close(outputs[f"t_word_{stat}_in_g"], expected)


def test_embedding_group_similarity_matches_all_pairs():
    table, vectors = add_embeddings(simulate_groups(60, 8))
    outputs = apply_step("embedding_group_similarity", table, by=["g"], relevance="r")
    for stat, expected in compute_reference_stats(table, vectors).items():
        np.testing.assert_allclose(outputs[f"t_embed_{stat}_in_g"], expected, atol=1e-4)


def test_group_similarity_in_a_large_group_uses_a_sample_that_ignores_row_order():
    table = pd.DataFrame({"g": "one", "t": [f"{WORDS[row % 7]} {row}" for row in range(3_000)]})
    outputs, reversed_outputs = (
        apply_step("group_similarity", rows, by=["g"], max_texts=20) for rows in (table, table[::-1])
    )
    assert set(outputs["t_word_count_in_g"]) == {19, 20}
    assert_close(outputs["t_word_mean_in_g"], reversed_outputs["t_word_mean_in_g"][::-1])


def test_group_similarity_compares_new_rows_with_a_fitted_group_or_else_with_their_batch(project):
    frame = simulate_groups(300, 10).assign(id=range(300), y=np.arange(300) % 2)
    project.write_competition(frame, columns={"t": "text", "g": "category"})
    project.write_recipe("made", {"use": "group_similarity", "by": "g"}, {"use": "select", "columns": "t_word_m*"})
    project.write_model("m", "logistic", features="made")

    def predict_first_row(group, *texts):
        return project.predict("m", pd.DataFrame({"id": range(len(texts)), "g": group, "t": texts}))["y"].iloc[0]

    assert predict_first_row("3", "cat yak") == pytest.approx(predict_first_row("3", "cat yak", "yak cat"))
    assert predict_first_row("new", "cat yak", "dog") != pytest.approx(predict_first_row("new", "cat yak", "yak"))
    assert 0 < predict_first_row("new", "cat yak") < 1


def test_group_similarity_by_query_keeps_train_and_test_queries_apart(project):
    frame = pd.DataFrame({"id": range(200), "q": np.arange(200) % 100 // 5, "y": np.arange(200) % 2})
    project.write_competition(frame.assign(t="text " + frame["id"].astype(str)), query="q", columns={"t": "text"})
    assert set(project.build_dataset({"use": "group_similarity"})["t_word_count_in_q"]) == {4}


def test_embedding_similarity_without_the_texts_matches_numpy():
    table = add_embeddings(add_embeddings(pd.DataFrame({"a": WORDS, "b": WORDS[::-1]}), "a")[0], "b")[0]
    first, second = (table.filter(like=f"{name}_embed").to_numpy() for name in "ab")
    stats = ["cosine", "distance", "difference", "absolute_difference", "product"]
    outputs = apply_step("embedding_similarity", table.drop(columns=["a", "b"]), stats=stats)
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    assert_close(outputs["a_b_embed_cosine"], (first * second).sum(axis=1) / norms)
    assert_close(outputs["a_b_embed_distance"], np.linalg.norm(first - second, axis=1))
    for stat, expected in zip(stats[2:], (first - second, abs(first - second), first * second), strict=True):
        assert_close(outputs[f"a_b_embed_{stat}_3"], expected[:, 2])


@pytest.mark.parametrize(
    ("use", "settings", "message"),
    [
        ("embedding_similarity", {}, "Add an `embed` step"),
        ("embedding_group_similarity", {"by": ["g"]}, "replace = false"),
        ("group_similarity", {"by": ["g", "t"]}, "a text column other than"),
        ("group_similarity", {"by": ["g"], "relevance": "t"}, "requires number columns"),
    ],
)
def test_similarity_step_without_its_inputs_raises(use, settings, message):
    with pytest.raises(FoldwiseError, match=message):
        apply_step(use, simulate_groups(5, 2), **settings)
