import pytest
from helpers import simulate_table

FRAME = simulate_table().drop(columns=["v", "when"])
CHANGES = {"space": {"values": (0.1, 5.0)}, "data": {"frame": FRAME[::-1]}, "folds": {"fold_count": 3}}


def tune_and_list_studies(project, values=(0.1, 1.0), frame=FRAME, fold_count=2):
    project.write_competition(frame, validation={"folds": fold_count})
    project.write_model("m", "logistic", tune={"params.C": list(values)})
    project.tune("m")
    return project.list_entries("runs/studies")


@pytest.mark.parametrize("change", CHANGES)
def test_tune_after_a_change_starts_a_new_study(project, change):
    assert len(tune_and_list_studies(project) | tune_and_list_studies(project)) == 1
    assert len(tune_and_list_studies(project, **CHANGES[change])) == 2
