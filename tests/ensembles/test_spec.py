import pytest
from model_helpers import write_complementary_models

from foldwise import FoldwiseError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": ["colur"]}, "no model or ensemble 'colur'. Did you mean 'colour'"),
        ({"members": ["e"]}, "contain each other"),
        ({"members": ["q*"]}, r"no model matches \['q\*'\]"),
        ({"weights": [1]}, r"weights=\[1.0\] needs one weight for each of 2 members"),
    ],
)
def test_ensemble_with_invalid_settings_raises_with_cause(project, settings, message):
    write_complementary_models(project)
    project.write_ensemble("e", "mean", **settings)
    with pytest.raises(FoldwiseError, match=message):
        project.blend()
