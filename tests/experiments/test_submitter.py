"""The official Kaggle client against a fake server on the loopback interface."""

import builtins
import io
import os
import shutil
import threading
import zipfile

import pytest
from fake_kaggle_server import API_KEY, USERNAME, FakeKaggleServer
from helpers import Project, simulate_table
from typer.testing import CliRunner

from foldwise import FoldwiseError, Workspace
from foldwise.cli import app
from foldwise.submissions import kaggle

kaggle_env = pytest.importorskip("kagglesdk.kaggle_env")


@pytest.fixture
def server(tmp_path, monkeypatch):
    frame = simulate_table().drop(columns=["v", "when"])
    tables = {"train.csv": frame[:300], "test.csv": frame[300:].drop(columns="y")}
    server = FakeKaggleServer({name: table.to_csv(index=False) for name, table in tables.items()})
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in [name for name in os.environ if name.startswith("KAGGLE_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE", "KAGGLE_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    for name, value in {"KAGGLE_USERNAME": USERNAME, "KAGGLE_KEY": API_KEY, "no_proxy": "*"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(kaggle_env._env_to_endpoint, kaggle_env.KaggleEnv.PROD, server.url)
    yield server
    server.stall_ended.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def workspace(server, tmp_path):
    archive = Workspace.download("toy", tmp_path / "data")
    return Project.init(tmp_path / "work", archive, metric="logloss", kaggle="toy")


def test_submit_uploads_file_and_logs_scores_without_leaking_key(server, workspace, capfd):
    assert workspace.submit("logistic", "first try", yes=True) == 0.4321
    assert server.uploads == [(workspace.root / "submissions/logistic.csv").read_bytes()]
    assert server.submissions[0]["description"].endswith(" first try")
    server.submissions[0]["privateScore"] = "0.5"
    assert workspace.log(refresh=True)[["public", "private", "note"]].values.tolist() == [[0.4321, 0.5, "first try"]]
    stored_bytes = b"".join(path.read_bytes() for path in workspace.root.parent.rglob("*") if path.is_file())
    assert API_KEY not in stored_bytes.decode("latin-1") + "".join(capfd.readouterr())


def test_submit_command_uploads_only_after_confirmation(server, workspace):
    command = ["-C", str(workspace.root), "submit", "logistic"]
    declined = CliRunner().invoke(app, command, input="n\n")
    assert "Submit logistic@" in declined.output
    assert declined.exit_code == 1
    assert server.uploads == []
    assert "0.4321" in CliRunner().invoke(app, command, input="y\n").output
    assert len(server.uploads) == 1


def test_submit_of_file_that_teammate_uploaded_raises_unless_again(server, workspace):
    workspace.submit("logistic", yes=True)
    (workspace.root / "submissions/log.jsonl").unlink()
    shutil.rmtree(workspace.root / "runs/log")
    with pytest.raises(FoldwiseError, match=r"submitted before, and scored 0\.4321"):
        workspace.submit("logistic", yes=True)
    assert len(server.uploads) == 1
    assert workspace.submit("logistic", again=True, wait=0, yes=True) == 0.4321
    assert len(server.uploads) == 2


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("rules_accepted", False, "accepted the rules at kaggle.com/competitions/toy/rules"),
        ("submission_limit", 0, "Today's submissions are used up"),
        ("upload_status", 400, "The upload to Kaggle failed"),
        ("rejection_message", "Submission must have 99 rows", "Kaggle rejected the file: Submission must have 99 rows"),
    ],
)
def test_submit_with_server_error_names_cause(server, workspace, attribute, value, message):
    setattr(server, attribute, value)
    with pytest.raises(FoldwiseError, match=message):
        workspace.submit("logistic", yes=True)
    entry = workspace.create_builder().submissions.log.find_entry("logistic")
    assert ("submitted" in entry) == (attribute == "rejection_message")


def test_download_with_wrong_or_missing_credentials_raises(server, tmp_path, monkeypatch):
    monkeypatch.setenv("KAGGLE_KEY", "a-wrong-key")
    with pytest.raises(FoldwiseError, match="does not accept these credentials") as error_info:
        Workspace.download("toy", tmp_path / "data")
    assert "a-wrong-key" not in str(error_info.value)
    monkeypatch.delenv("KAGGLE_KEY")
    with pytest.raises(FoldwiseError, match="There are no Kaggle credentials"):
        Workspace.download("toy", tmp_path / "data")
    assert list(tmp_path.glob("data/*")) == []


@pytest.mark.parametrize(
    ("slug", "message"), [("tyo", "no competition 'tyo'"), ("../toy", "not a competition's short name")]
)
def test_download_with_invalid_slug_raises(server, tmp_path, slug, message):
    with pytest.raises(FoldwiseError, match=message):
        Workspace.download(slug, tmp_path)


def test_submit_again_after_rejection_clears_rejection(server, workspace):
    server.rejection_message = "Scoring error"
    with pytest.raises(FoldwiseError, match="Scoring error"):
        workspace.submit("logistic", yes=True)
    assert workspace.log()["note"].tolist() == ["(rejected: Scoring error)"]
    server.rejection_message = None
    workspace.submit("logistic", again=True, wait=0, yes=True)
    server.submissions[0].update(status="COMPLETE", publicScore="0.4321")
    log = workspace.log(refresh=True)
    assert log[["public", "note"]].values.tolist() == [[0.4321, ""]]
    assert log.attrs["first pick"].startswith("logistic@")


@pytest.mark.parametrize("failure", [429, "stall"])
def test_submit_with_failing_poll_returns_without_score(server, workspace, failure):
    server.poll_failures = [failure]
    assert workspace.submit("logistic", wait=0.1, yes=True) is None
    assert server.poll_failures == []
    assert "submitted" in workspace.create_builder().submissions.log.find_entry("logistic")


def test_submit_to_code_competition_raises_before_upload(server, workspace):
    server.is_code_competition = True
    with pytest.raises(FoldwiseError, match="accepts notebooks, not files"):
        workspace.submit("logistic", yes=True)
    assert server.uploads == []


@pytest.mark.parametrize(("max_page_size", "uses_page_tokens"), [(200, False), (50, False), (50, True)])
def test_iter_submissions_with_any_paging_yields_all(server, max_page_size, uses_page_tokens):
    server.max_page_size, server.uses_page_tokens = max_page_size, uses_page_tokens
    server.submissions = [{"ref": number, "status": "COMPLETE"} for number in range(230, 0, -1)]
    uploads = kaggle.KaggleClient("toy").iter_submissions()
    assert [upload.submission_id for upload in uploads] == list(range(230, 0, -1))


def test_upload_of_large_file_sends_zip(server, tmp_path, monkeypatch):
    monkeypatch.setattr(kaggle, "_MAX_UNCOMPRESSED_UPLOAD_BYTES", 5)
    (tmp_path / "copy").write_text("id,y\n1,2\n")
    kaggle.KaggleClient("toy").upload_submission(tmp_path / "copy", "blend.csv", "note")
    assert zipfile.ZipFile(io.BytesIO(server.uploads[0])).read("blend.csv") == b"id,y\n1,2\n"


def test_client_without_builtin_exit_reports_missing_credentials(server, monkeypatch):
    monkeypatch.delenv("KAGGLE_KEY")
    monkeypatch.delattr(builtins, "exit")
    with pytest.raises(FoldwiseError, match="There are no Kaggle credentials"):
        kaggle.KaggleClient("toy")


def test_client_with_expired_token_names_token(server, monkeypatch):
    monkeypatch.delenv("KAGGLE_KEY")
    monkeypatch.setenv("KAGGLE_API_TOKEN", "expired")
    with pytest.raises(FoldwiseError, match="token in KAGGLE_API_TOKEN is expired or invalid"):
        kaggle.KaggleClient("toy")
