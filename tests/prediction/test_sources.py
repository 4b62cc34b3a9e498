import pandas as pd
from prediction_helpers import simulate_shop_table


def test_predict_on_frame_with_parsed_na_and_booleans_matches_its_file(project):
    frame = simulate_shop_table().drop(columns="when")
    project.write_competition(frame.assign(colour=frame["colour"].replace("red", "NA"), positive=frame["x"] > 0), 60)
    project.write_model("m", "logistic")
    test_path = project.root / "competition/test.csv"
    pd.testing.assert_frame_equal(project.predict("m", pd.read_csv(test_path)), project.predict("m", test_path))
