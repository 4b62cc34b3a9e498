from sklearn.preprocessing import TargetEncoder
from step_helpers import assert_close


def test_target_encode_outside_training_rows_matches_scikit_learn(project, build_dataset, frame):
    dataset, train_index = build_dataset({"use": "target_encode", "columns": "shop"}), project.dataset().index
    encoder = TargetEncoder(smooth=10.0).fit(frame.loc[train_index, ["shop"]], frame["y"][train_index])
    assert_close(dataset["shop_te"].drop(train_index), encoder.transform(frame[["shop"]].drop(train_index))[:, 0])
