"""Fit a Surprise or myfm model. Print the seconds taken to fit and predict, and save DIRECTORY/peer.npy.

Usage: recommenders.py DIRECTORY NAME SEED

DIRECTORY has train.csv and test.csv, with the columns user, item, rating and optionally day. Building the peer's input
is not timed.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

directory, name, seed = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
train, test = pd.read_csv(directory / "train.csv"), pd.read_csv(directory / "test.csv")
rating_range = train["rating"].min(), train["rating"].max()


def run_surprise() -> tuple[float, np.ndarray]:
    import surprise

    def create_knn(knn_class: type, similarity: str, is_user_based: bool) -> object:
        return knn_class(sim_options={"name": similarity, "user_based": is_user_based}, verbose=False)

    algorithm = {
        "BaselineOnly": lambda: surprise.BaselineOnly(verbose=False),
        "KNNBasic, users, msd": lambda: create_knn(surprise.KNNBasic, "msd", True),
        "KNNWithMeans, users, pearson": lambda: create_knn(surprise.KNNWithMeans, "pearson", True),
        "KNNWithMeans, items, cosine": lambda: create_knn(surprise.KNNWithMeans, "cosine", False),
        "KNNBaseline, users": lambda: create_knn(surprise.KNNBaseline, "pearson_baseline", True),
        "KNNBaseline, items": lambda: create_knn(surprise.KNNBaseline, "pearson_baseline", False),
        "SlopeOne": surprise.SlopeOne,
        "SVD": lambda: surprise.SVD(random_state=seed),
        "SVDpp": lambda: surprise.SVDpp(random_state=seed, cache_ratings=True),
        "NMF": lambda: surprise.NMF(random_state=seed),
    }[name]()
    columns = ["user", "item", "rating"]
    reader = surprise.Reader(rating_scale=rating_range)
    trainset = surprise.Dataset.load_from_df(train[columns], reader).build_full_trainset()
    queries = list(test[columns].itertuples(index=False))
    start_time = time.perf_counter()
    predictions = algorithm.fit(trainset).test(queries)
    return time.perf_counter() - start_time, np.array([prediction.est for prediction in predictions])


def run_myfm() -> tuple[float, np.ndarray]:
    """Fit rank 10 for 200 iterations, on the day and on relational blocks of user and item implicit feedback."""
    import myfm

    table = pd.concat([train, test])
    users, items = (pd.factorize(table[role])[0] for role in ("user", "item"))
    is_rated = (sparse.csr_matrix((np.ones(len(table)), (users, items))) > 0).astype(float)
    designs = [
        sparse.hstack([sparse.identity(feedback.shape[0]), feedback.multiply(1 / np.sqrt(feedback.sum(1)))], "csr")
        for feedback in (is_rated, is_rated.T)
    ]
    group_shapes = [*is_rated.shape, *is_rated.shape[::-1]]
    train_days = test_days = None
    if "day" in table:
        one_hot = sparse.csr_matrix((np.ones(len(table)), pd.factorize(table["day"])[0], np.arange(len(table) + 1)))
        train_days, test_days = one_hot[: len(train)], one_hot[len(train) :]
        group_shapes.insert(0, one_hot.shape[1])
    train_blocks, test_blocks = (
        [myfm.RelationBlock(codes[row_slice], design) for codes, design in zip((users, items), designs, strict=True)]
        for row_slice in (slice(len(train)), slice(len(train), None))
    )
    start_time = time.perf_counter()
    model = myfm.MyFMRegressor(rank=10, random_seed=seed).fit(
        train_days, train["rating"].to_numpy(), train_blocks, n_iter=200, group_shapes=group_shapes
    )
    predictions = model.predict(test_days, test_blocks, n_workers=2).clip(*rating_range)
    return time.perf_counter() - start_time, predictions


duration, predictions = run_myfm() if name == "myfm" else run_surprise()
np.save(directory / "peer.npy", predictions)
print(duration)
