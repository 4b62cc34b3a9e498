import logging
import pickle
import shutil

import pytest
from fake_hub import MODEL_FILES, FakeHub

from foldwise.config.baselines import Baselines
from foldwise.execution.task_serializer import deserialize_task, serialize_task
from foldwise.pretrained import hub as hub_module
from foldwise.pretrained.hub import HubRepository, WeightsUnavailableError
from foldwise.pretrained.sources import DirectorySource, HubSource
from foldwise.pretrained.weights import list_files, select_files

NEWER_FILES = MODEL_FILES | {"model.safetensors": "the second weights"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    hub = FakeHub(monkeypatch, tmp_path / "hub")
    hub.publish_commit(MODEL_FILES)
    return hub


@pytest.fixture
def create_source(tmp_path):
    def create_source(revision=None, expected_files=("config.json",)):
        return HubSource(HubRepository("owner/name"), revision, Baselines(tmp_path, str(revision)), expected_files)

    return create_source


def read_tensors(weights):
    return (weights.find_directory() / "model.safetensors").read_text()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["README.md", "model.safetensors", "pytorch_model.bin", "tf_model.h5", "onnx/config.json"], [1]),
        (["config.json", "pytorch_model.bin", "spiece.model", "train_script.py", "training_args.bin"], [0, 1, 2]),
        (["2_Dense/pytorch_model.bin", "model.safetensors", "pytorch_model.bin"], [0, 1]),
        (["config.json", "model.onnx"], []),
    ],
)
def test_select_files_keeps_configuration_and_one_tensor_format(names, expected):
    assert select_files(names, None) == tuple(names[index] for index in expected)


def test_fetch_weights_announces_and_downloads_only_needed_files(hub, create_source, monkeypatch):
    hub.publish_commit(MODEL_FILES | {"pytorch_model.bin": "a copy", "onnx/model.onnx": "a copy"})
    monkeypatch.setattr(hub_module, "logger", logging.Logger("test"))
    monkeypatch.setattr(hub_module.logger, "info", hub.requests.append)
    assert not create_source().is_cached()
    weights = create_source().fetch_weights()
    assert hub.requests[1].startswith("Downloading owner/name (0 MB)")
    assert hub.requests[2:4] == list_files(weights.find_directory()) == ["config.json", "model.safetensors"]
    assert create_source().is_cached()


def test_fetch_weights_of_cached_model_makes_no_request(hub, create_source):
    expected = create_source().fetch_weights()
    hub.requests.clear()
    hub.publish_commit(NEWER_FILES)
    assert create_source().fetch_weights() == expected
    assert not hub.requests


def test_fetch_weights_with_checkpoint_downloads_only_that_file(hub, create_source):
    hub.publish_commit({"classifier.ckpt": "a", "regressor.ckpt": "b"})
    assert list_files(create_source().fetch_weights("regressor.ckpt").find_directory()) == ["regressor.ckpt"]
    assert not create_source().is_cached("classifier.ckpt")
    with pytest.raises(WeightsUnavailableError, match=r"has no file 'other\.ckpt'"):
        create_source().fetch_weights("other.ckpt")


def test_fetch_weights_completes_snapshot_that_lacks_expected_file(hub, create_source):
    hub.publish_commit(MODEL_FILES | {"modules.json": "[]"})
    (create_source().fetch_weights().find_directory() / "modules.json").unlink()
    hub.is_online = False
    assert "modules.json" not in create_source(expected_files=("modules.json",)).fetch_weights().file_names
    hub.is_online = True
    assert "modules.json" in create_source(expected_files=("modules.json",)).fetch_weights().file_names


def test_fetch_weights_offline_names_model_cause_and_remedy(hub, create_source):
    hub.is_online = False
    with pytest.raises(WeightsUnavailableError, match=r"'owner/name' is not in .*no route to the host.*set `folder`"):
        create_source().fetch_weights()


def test_key_is_unchanged_by_first_download_and_changed_by_newer_cached_commit(hub, create_source):
    keys = [create_source().compute_key()]
    create_source().fetch_weights()
    keys.append(create_source().compute_key())
    hub.publish_commit(NEWER_FILES)
    hub.hf_hub_download("owner/name", "config.json", None, hub.cache_directory)
    assert keys[0] == keys[1] != create_source().compute_key()
    assert read_tensors(create_source().fetch_weights()) == "the second weights"


def test_fetch_weights_after_cache_is_deleted_gets_the_commit_of_the_key(hub, create_source):
    key, stored_weights = create_source().compute_key(), create_source().fetch_weights()
    hub.publish_commit(NEWER_FILES)
    for get_weights in (lambda: stored_weights, lambda: create_source().fetch_weights()):
        shutil.rmtree(hub.cache_directory)
        assert read_tensors(get_weights()) == "the first weights"
        assert create_source().compute_key() == key


def test_fetch_weights_with_commit_ignores_main_branch(hub, create_source):
    commit = hub.publish_commit(MODEL_FILES)
    hub.publish_commit(NEWER_FILES)
    assert read_tensors(create_source(commit).fetch_weights()) == "the first weights"


def test_directory_weights_are_keyed_by_content_and_found_after_a_move(project):
    directory = project.write_file("first/model.safetensors", "weights").parent
    source = DirectorySource(directory)
    weights, directory = source.fetch_weights(), directory.rename(directory.with_name("second"))
    with pytest.raises(WeightsUnavailableError, match="no longer in"):
        weights.find_directory()
    assert DirectorySource(directory).compute_key() == source.compute_key()
    assert weights.find_directory() == directory
    project.write_file("second/tokenizer.json", "{}")
    assert DirectorySource(directory).compute_key() != source.compute_key()


def test_serialize_task_sends_weights_to_a_worker_without_cache_or_network(hub, create_source, tmp_path):
    stored_weights = create_source().fetch_weights()
    task = serialize_task([stored_weights, stored_weights])
    blobs = pickle.loads(pickle.dumps(task.blobs))
    paths = {digest: blob.store_file(tmp_path / "worker") for digest, blob in blobs.items()}
    shutil.rmtree(hub.cache_directory)
    hub.is_online = False
    assert len(task.blobs) == 2
    assert read_tensors(deserialize_task(task.payload, paths, tmp_path / "code")[0]) == "the first weights"
    # A model that another worker fitted refers to that worker's directory.
    assert read_tensors(stored_weights) == "the first weights"
