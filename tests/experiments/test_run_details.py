import subprocess

VERBOSE_MODEL_SOURCE = """
import os
from sklearn.naive_bayes import GaussianNB

class Verbose(GaussianNB):
    def fit(self, x, y):
        print("fitting")
        os.write(1, b"from C\\n")
        return super().fit(x, y)
"""


def test_show_lists_lineage_commit_and_captured_output(blended_project, capfd):
    blended_project.write_file("models/custom.py", VERBOSE_MODEL_SOURCE)
    blended_project.write_recipe("grouped", {"use": "rare", "below": 3})
    blended_project.write_model("verbose", "custom.py:Verbose", features="grouped")
    git = ["git", "-C", blended_project.root, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for command in (["init", "-q"], ["add", "models"], ["commit", "-qm", "start"]):
        subprocess.run([*git, *command], check=True)
    blended_project.blend()
    details = blended_project.show("verbose")
    assert sorted(details["printed"]) == ["fitting"] * 5 + ["from C"] * 5
    assert "fitting" not in capfd.readouterr().out
    assert subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).startswith(details["git"][0])
    assert details["data"][0].startswith("train: train.csv")
    assert "sklearn 1." in details["libraries"][0]
    assert '    - rare: fit_on = "all", below = 3' in blended_project.show("blend")["lineage"]
