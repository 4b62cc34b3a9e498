def test_ablate_gives_verdict_for_each_step(blended_project):
    blended_project.write_recipe(
        "r",
        {"use": "expression", "add": {"copy": "x"}},
        {"use": "drop", "columns": "x"},
        {"use": "drop", "columns": "colour"},
        {"use": "clip", "columns": "copy", "high": 99},
    )
    verdicts = blended_project.ablate("r", "linear")["verdict"].tolist()
    assert verdicts[0].startswith("needed")
    assert verdicts[2:] == ["hurts", "no effect"]
