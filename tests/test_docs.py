"""The manual's links, commands and Python examples are valid, and its reference matches the code."""

import json
import re
import runpy
import tomllib

import pytest
import typer
from helpers import REPOSITORY, copy_playbook
from manual_pages import read_code_blocks

from foldwise import Workspace
from foldwise.cli import app
from foldwise.competition.competition import Competition
from foldwise.testing import check_learner, check_step

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md")), *sorted(REPOSITORY.glob("examples/*/*.md"))]
COMMAND_PATTERN = re.compile(r"(?:^    |`)foldwise (?:-C \S+ |--data \S+ )?([a-z]+\b[^`#\n]*)", re.MULTILINE)

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))


def test_reference_page_matches_code():
    expected = runpy.run_path(REPOSITORY / "tools/reference.py")["format_reference"]()
    assert (REPOSITORY / "docs/reference.md").read_text("utf-8").strip() == expected, "Run `make reference`."


@for_each_page
def test_page_toml_parses_and_links_resolve(page):
    assert all(tomllib.loads(block) for block in read_code_blocks(page, "toml"))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file


@for_each_page
def test_page_commands_and_options_exist(page):
    commands = typer.main.get_command(app).commands
    for name, *words in map(str.split, COMMAND_PATTERN.findall(page.read_text("utf-8"))):
        options = {option for parameter in commands[name].params for option in parameter.opts}
        options |= {option for parameter in commands[name].params for option in parameter.secondary_opts}
        assert set(re.findall(r"(?<![\w=-])--?[a-z][\w-]*", " ".join(words))) <= options, name


def test_python_example_builds_leaderboard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(read_code_blocks("docs/python.md", "python")[0], namespace)
    assert len(namespace["board"]) == 3


def test_example_step_and_learner_pass_contract_checks(tmp_path):
    *step_blocks, learner_block = read_code_blocks("docs/extending.md", "python")
    (tmp_path / "my_steps.py").write_text("\n".join(step_blocks))
    (tmp_path / "my_model.py").write_text(learner_block)
    check_step({"use": "my_steps.py:Centre"}, tmp_path)
    check_learner("my_model.py:Robust", folder=tmp_path)


@pytest.mark.parametrize("example", sorted(REPOSITORY.glob("examples/*")), ids=lambda path: path.name)
def test_example_definitions_are_valid(example, tmp_path, monkeypatch):
    # These keys depend on the parsed data, which is not in the repository.
    for key_name in ("table_key", "folds_key"):
        monkeypatch.setattr(Competition, key_name, "key")
    for name in ("train", "news"):
        (tmp_path / f"{name}.csv").write_text("a\n1\n")
    (tmp_path / "ratings.csv").write_text("userId,movieId,rating,timestamp\n1,1,4.0,964982703\n")
    (tmp_path / "movies.csv").write_text("movieId,title,genres\n1,Film (1995),Comedy|Drama\n")
    (tmp_path / "train.txt").write_text("1 qid:1 1:0.5\n")
    root = copy_playbook(example, tmp_path / "work")
    assert Workspace(root, tmp_path).board().empty


def test_topics_playbook_reads_stack_exchange_format(tmp_path):
    root = copy_playbook(REPOSITORY / "examples/topics", tmp_path / "work")
    (root / "competition/competition.toml").write_text(read_code_blocks("examples/topics/README.md", "toml")[-1])
    words = {"unix": "shell pipe", "photo": "lens light", "scifi": "ship alien"}
    rows = [
        {"topic": topic, "question": f"Why {index}?", "excerpt": f"A {words[topic]}\r\n..."}
        for index in range(30)
        for topic in words
    ]
    (tmp_path / "training.json").write_text("\n".join([str(len(rows)), *map(json.dumps, rows)]))
    assert Workspace(root, tmp_path).model("tfidf_svm_1.0")["score"][0] == 1
