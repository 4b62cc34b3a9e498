import json

from helpers import simulate_table


def test_write_submission_logs_each_new_file_once_and_keeps_edited_file(project):
    project.write_file("competition/sample.csv", simulate_table()[["id"]][300:].assign(y=0))
    project.write_competition(sample="sample.csv").write_model("m", "logistic")
    project.blend("m")
    project.blend("m")
    project.write_file("submissions/m.csv", "edited by the user")
    project.write_model("m", "logistic", params={"C": 0.1})
    project.blend("m")
    entries = [json.loads(line) for line in (project.root / "submissions/log.jsonl").read_text().splitlines()]
    assert [entry["name"] for entry in entries] == ["m", "m"]
    assert entries[1]["score"] == project.read_run_record("m")["score"]
    assert [path.read_text() for path in (project.root / "submissions").glob("m.*.csv")] == ["edited by the user"]
