import pickle

from foldwise.execution.blobs import Blob


def test_received_blob_keeps_its_file_only_while_it_lives(tmp_path):
    (tmp_path / "column").write_bytes(b"values")
    original = Blob(tmp_path / "column")
    received = pickle.loads(pickle.dumps(original))
    path = received.store_file(tmp_path / "worker")
    assert received.store_file(tmp_path / "worker") == path
    assert path.read_bytes() == b"values"
    forwarded = pickle.loads(pickle.dumps(received))
    del original, received
    assert not path.exists()
    assert (tmp_path / "column").exists()
    assert forwarded.read_content().tobytes() == b"values"
