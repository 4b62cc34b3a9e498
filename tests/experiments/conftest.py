import pytest
from experiment_helpers import build_blended_project


@pytest.fixture
def blended_project(project):
    return build_blended_project(project)
