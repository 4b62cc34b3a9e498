import numpy as np
from step_helpers import assert_close


def test_rotate_matches_rotation_of_z_scores(build_dataset, frame):
    x, z = ((frame[name] - frame[name].mean()) / frame[name].std(ddof=0) for name in ("x", "z"))
    assert_close(build_dataset({"use": "rotate", "angles": [30]})["x&z_rotated_30"], (np.sqrt(3) * x + z) / 2)


def test_rotate_with_higher_order_rotates_towards_each_further_column(build_dataset, frame):
    step = {"use": "rotate", "columns": ["x", "z", "when"], "angles": [45], "orders": [3], "random": 6}
    numbers = frame[["x", "z"]].assign(when=frame.index)
    x, z, when = ((numbers - numbers.mean()) / numbers.std(ddof=0)).to_numpy().T
    assert_close(build_dataset(step)["when&x&z_rotated_45_45"], (when + x) / 2 + z / np.sqrt(2))
