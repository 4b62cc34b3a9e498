import numpy as np
import pandas as pd
from in_memory_fits import create_data, fit_and_predict
from scipy import sparse

from foldwise.models.learners.mlp import Mlp


def test_mlp_with_only_a_category_column_learns_its_embeddings(project):
    shop_ids = np.random.default_rng(0).integers(0, 100, 2_000)
    frame = pd.DataFrame({"id": range(2_000), "shop": [f"s{shop_id}" for shop_id in shop_ids], "y": shop_ids % 2})
    project.write_competition(frame, metric="auc").write_model("m", "mlp")
    assert project.read_run_record("m")["score"] > 0.99


def test_mlp_with_embedding_dropout_memorizes_unique_tokens_more_slowly_and_repeats():
    y = np.random.default_rng(0).normal(size=200)
    train = create_data(y, tokens=sparse.eye(200, format="csr"))
    plain, dropped, repeated = (
        fit_and_predict(Mlp(hidden=[16], embedding_dropout=dropout), train, rounds=[20]) for dropout in (0.0, 0.9, 0.9)
    )
    assert np.abs(plain - y).mean() < 0.8 * np.abs(dropped - y).mean()
    np.testing.assert_array_equal(dropped, repeated)
