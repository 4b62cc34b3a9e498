"""A workspace that fills every section of the report."""

import functools

from helpers import Project, simulate_table

MARKUP = "<a href='//x.test'>a</a></script><img src=x onerror=document.title='hit'>%{x}"


@functools.cache
def get_markup_project(parent_directory):
    """Return a workspace in `parent_directory`, built once, with every kind of result and `MARKUP` in all user text."""
    frame = simulate_table(500).rename(columns={"x": f"x{MARKUP}"})
    frame["colour"] = frame["colour"].replace("red", MARKUP)
    frame["post"] = [f"{'up' if y else 'down'} goes post {index} {MARKUP}" for index, y in enumerate(frame["y"])]
    frame["y"] = frame["y"].map({0: "no", 1: f"yes{MARKUP}"})
    project = Project(parent_directory / "markup_project").write_competition(frame, validation={"folds": 3})
    project.write_recipe("no_text", {"use": "drop", "columns": "text"})
    project.write_model("boost", "boost", features="no_text", params={"learning_rate": 0.3})
    search_space = {"params.smoothing": [0.1, 0.3, 1.0, 3.0, 9.0, 27.0]}
    project.write_model("bayes", "multinomial_nb", features="no_text", tune=search_space)
    project.write_ensemble("blend", "hill_climb")
    project.tune("bayes")
    project.curve("bayes", values=[0.5, 1.0])
    project.blend("blend", "boost")
    project.note("blend", MARKUP, public=0.5)
    return project
