import pytest
from fake_hub import MODEL_FILES, FakeHub

from foldwise.auto.pretrained_weights import list_required_weights

pytestmark = pytest.mark.parametrize("user", ["embed", "transformer"])


@pytest.fixture
def commits(monkeypatch, tmp_path):
    """Return an older commit, and that of the main branch."""
    monkeypatch.setattr("foldwise.models.torch_learner.require_extra", lambda *_: None)
    hub = FakeHub(monkeypatch, tmp_path / "hub")
    return [hub.publish_commit(MODEL_FILES | {"model.safetensors": text}) for text in ("older", "main")]


def resolve_model(project, user, **settings):
    """Return the key of a model whose step or learner `user` has `settings`, and the commit that it loads."""
    project.write_competition().write_recipe("vectors", {"use": "embed", **settings})
    if user == "embed":
        project.write_model("m", "logistic", features="vectors")
    else:
        project.write_model("m", "transformer", params=settings)
    catalog = project.create_builder().catalog
    model = catalog.models.get_model("m")
    (weights,) = list_required_weights(model, catalog.competition)
    return model.key, weights.fetch().version


def test_pinning_the_commit_in_use_keeps_the_key_and_another_changes_it(project, commits, user):
    older, main = commits
    key, _ = resolve_model(project, user)
    assert resolve_model(project, user, commit=main) == (key, main)
    older_key, loaded_commit = resolve_model(project, user, commit=older)
    assert older_key != key and loaded_commit == older
    assert resolve_model(project, user) == (key, main)


def test_key_of_pinned_commit_survives_later_use_of_the_main_branch(project, commits, user):
    older, main = commits
    key, _ = resolve_model(project, user, commit=older)
    main_key, loaded_commit = resolve_model(project, user)
    assert main_key != key and loaded_commit == main
    assert resolve_model(project, user, commit=older) == (key, older)
