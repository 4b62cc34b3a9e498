import pytest
from tiny_encoders import save_tiny_encoder


@pytest.fixture(scope="session")
def encoder_directory(tmp_path_factory):
    pytest.importorskip("transformers")
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def deep_encoder_directory(tmp_path_factory):
    pytest.importorskip("transformers")
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"), layer_count=3)
