"""TOML files as editors save them and as people type them."""

import pytest

from foldwise import FoldwiseError

MODEL_TOML = '# Größe\nkind = "logistic"\n\n[params]\nC = 0.5\n'
COMPETITION_FILE = "competition/competition.toml"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_toml_in_a_windows_encoding_keeps_its_key_and_is_restored(project, encoding):
    project.write_competition().write_file("models/m.toml", MODEL_TOML.replace("\n", "\r\n").encode(encoding))
    key = project.model()["key"][0]
    (project.root / "models/m.toml").unlink()
    project.restore(f"m@{key}")
    assert (project.root / "models/m.toml").read_text("utf-8") == MODEL_TOML
    assert project.board()["key"][0] == key


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("models/m.toml", MODEL_TOML.encode("cp1252"), "not saved as UTF-8"),
        ("models/m.toml", "kind = \u201clogistic\u201d\n", "curly quotes"),
        ("models/m.toml", 'kind\u00a0= "logistic"', "no-break space"),
        ("models/m.toml", "kind = logistic", "between quotes"),
        ("models/m.toml", MODEL_TOML.replace("0.5", "0,5"), "decimal point"),
        ("models/m.toml", MODEL_TOML + "fit = True", "Write true and false in"),
        (COMPETITION_FILE, 'train = "C:\\Users\\me\\train.csv"', "Write a path with /"),
        (COMPETITION_FILE, 'train = "data\\train.csv"\ntarget = "y"\nmetric = "auc"', "Write a path with /"),
    ],
)
def test_toml_with_a_typing_mistake_raises_with_the_cause(project, path, content, message):
    project.write_competition().write_model("m", "logistic")
    project.write_file(path, content)
    with pytest.raises(FoldwiseError, match=message):
        project.model()


@pytest.mark.parametrize("name", ["m.toml.txt", "m.TOML"])
def test_toml_with_a_wrong_suffix_raises(project, name):
    project.write_competition().write_file(f"models/{name}", MODEL_TOML)
    with pytest.raises(FoldwiseError, match=f"{name} is not read"):
        project.model()
