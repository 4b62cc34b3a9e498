import numpy as np
from helpers import Project, simulate_table

from foldwise.auto.feature_candidates import FeatureCandidateGenerator
from foldwise.auto.profile import profile_dataset
from foldwise.scaffold.workspace_writer import create_workspace


def test_profile_after_init_reports_leak_and_drift_drops_only_drifted_column(tmp_path):
    frame = simulate_table(600).drop(columns=["v", "when"]).assign(counter=np.arange(600) * 0.5)
    frame["refund"] = frame["y"] * 5 + frame["z"] / 10
    frame[:400].to_csv(tmp_path / "train.csv", index=False)
    frame[400:].drop(columns="y").to_csv(tmp_path / "test.csv", index=False)
    summary = create_workspace(tmp_path / "work", tmp_path, {"metric": "auc", "validation": {"scheme": "stratified"}})
    assert summary["leak?"].startswith("'refund': one column")
    assert summary["drift"].startswith("'counter': one column")
    builder = Project(tmp_path / "work").create_builder()
    assert profile_dataset(builder.competition, builder.datasets).dropped_columns == ["counter"]


def test_profile_of_a_ranking_table_encodes_no_query_and_proposes_within_query_features(project):
    frame = simulate_table().assign(search=[f"query {index // 8}" for index in range(400)])
    builder = project.write_competition(frame, 80, metric="ndcg@5", query="search").create_builder()
    profile = profile_dataset(builder.competition, builder.datasets)
    assert "search" not in [*profile.category_cardinalities, *profile.dropped_columns]
    candidate = next(FeatureCandidateGenerator(profile, 1).generate_from_profile())
    (step,) = candidate.recipe.settings["step"]
    assert "x_zscore_in_search" in project.build_dataset(*profile.base_recipe["step"], step)
