import numpy as np
from helpers import simulate_table

from foldwise.competition.problem_types import PROBLEM_TYPES
from foldwise.competition.target import Target


def create_ordinal_target(classes):
    return Target(["y"], PROBLEM_TYPES["ordinal"], classes, np.zeros((1, 1), np.int8), np.ones(1, bool))


def test_derived_target_excludes_its_source_columns(project):
    project.write_competition(target="big", derive={"big": "v > 20"}, exclude=["y"], test_row_count=0)
    assert project.create_builder().competition.target.values[:, 0].tolist() == (simulate_table()["v"] > 20).tolist()
    assert list(project.dataset()) == ["x", "z", "colour", "when"]


def test_label_scale_with_numeric_classes_interpolates_and_extrapolates():
    target = create_ordinal_target(["10", "20", "40"])
    class_indices, label_values = np.array([-1, 0.5, 1.5, 3]), np.array([0, 15, 30, 60])
    np.testing.assert_allclose(target.to_label_scale(class_indices), label_values)
    np.testing.assert_allclose(target.from_label_scale(label_values), class_indices)


def test_label_scale_with_text_classes_is_the_identity():
    assert create_ordinal_target(["low", "high"]).to_label_scale(np.array([0.25])).tolist() == [0.25]
