import pytest

from foldwise import FoldwiseError


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        (
            "models/m.toml",
            'kind = "ftrl"\n[params]\npases = 2',
            "models/m.toml: params.pases: unknown key. Did you mean 'passes'",
        ),
        ("models/m.toml", 'kind = "ftlr"', "models/m.toml: kind: 'ftlr' is not known. Did you mean 'ftrl'"),
        ("models/m.toml", 'kind = "ftrl"\ncalibrate = "plat"', "calibrate: 'plat' is not known. Did you mean 'platt'"),
        ("models/m.toml", 'kind = "ftrl"\nfeatures = "rr"', "features: there is no recipe 'rr'. Did you mean 'r'"),
        ("models/m.toml", 'kind = "ftrl"\n[params]\npasses = "2"', "params.passes: should be a valid integer, not '2'"),
        ("models/m.toml", 'extends = "m"', "extend each other"),
        ("models/m.toml", "kind = ftrl", "models/m.toml is not valid TOML.*line 1"),
        (
            "features/r.toml",
            '[[step]]\nuse = "rare"\nbelwo = 2',
            "features/r.toml, step 1: belwo: unknown key. Did you mean 'below'",
        ),
        ("features/r.toml", '[[step]]\nuse = "rare"\ncolumns = "color"', r"step 1 \(rare\): .*Did you mean 'colour'"),
        ("features/r.toml", 'base = "r"', "build on each other"),
        ("ensembles/e.toml", 'method = "hillclimb"', "ensembles/e.toml: method: .*Did you mean 'hill_climb'"),
        (
            "competition/competition.toml",
            'train = "train.csv"\ntarget = "y"\nmetric = "auk"',
            "metric: .*Did you mean 'auc'",
        ),
        (
            "competition/competition.toml",
            'train = "train.csv"\ntarget = "y"\nmetric = "auc"\n[validation]\nfold = 3',
            "competition.toml: validation.fold: unknown key. Did you mean 'folds'",
        ),
    ],
)
def test_blend_with_invalid_definition_names_file_key_and_nearest_name(project, file, text, message):
    project.write_competition().write_recipe("r")
    project.write_model("m", "logistic", features="r")
    project.write_ensemble("e", "mean")
    project.write_file(file, text)
    with pytest.raises(FoldwiseError, match=message):
        project.blend()
