"""A built workspace for the tests of stored results."""


def build_blend(project):
    """Write and run a blend of two models. Model `a` uses a user-defined step that imports `factor.py`."""
    project.write_competition().write_recipe("counted", {"use": "count"}, {"use": "custom.py:add_power"})
    step_source = "from factor import FACTOR\ndef add_power(frame):\n    return {'w': frame.x ** FACTOR}\n"
    project.write_file("features/custom.py", step_source)
    project.write_file("factor.py", "FACTOR = 2\n")
    project.write_model("a", "logistic", features="counted")
    project.write_model("b", "logistic")
    project.write_ensemble("blend", "hill_climb")
    project.blend()
    return project
