"""The modules and data files that the user's code reads are part of its key."""

import shutil

import pytest

from foldwise.config.baselines import Baselines
from foldwise.config.user_code import UserCode

HEADER = "import importlib, runpy, sys\nfrom pathlib import Path\nROOT = Path(__file__).parents[1]\n"
# `''.join` hides a name from the scan of the source, so that only the audit hook can find it.
READERS = {
    "sys_path": ("src/helper.py", "sys.path.insert(0, str(ROOT / 'src'))\nimport helper\nget = lambda: helper.N"),
    "lazy_import": ("features/helper.py", "def get():\n    import helper\n    return helper.N"),
    "package": ("src/helper.py", "def get():\n    from src import helper\n    return helper.N"),
    "importlib": ("features/helper.py", "get = lambda: importlib.import_module(''.join(['hel', 'per'])).N"),
    "runpy": ("lib/helper.py", "get = lambda: runpy.run_path(str(ROOT / ''.join(['l', 'ib/helper.', 'py'])))['N']"),
    "open": ("lib/n.txt", "get = lambda: int((ROOT / ''.join(['l', 'ib/n.', 'txt'])).read_text()[-1])"),
    "import_time": ("lib/n.txt", "N = int((ROOT / ''.join(['l', 'ib/n.', 'txt'])).read_text()[-1])\nget = lambda: N"),
    "polars": (
        "lib/n.csv",
        "import polars\nget = lambda: int(polars.scan_csv(ROOT / 'lib' / 'n.csv').collect().columns[0][-1])",
    ),
    "outside": ("../n.txt", "get = lambda: int((ROOT.parent / ''.join(['n.', 'txt'])).read_text()[-1])"),
}


def resolve_code(project, directory="features", settings=None):
    return UserCode.resolve_reference("custom.py:get", project.root / directory, "use", settings)


@pytest.mark.parametrize(("path", "source"), READERS.values(), ids=READERS)
def test_key_changes_with_a_file_that_the_code_reads(project, path, source):
    project.write_file("features/custom.py", HEADER + source)
    project.write_file(path, "N = 2")
    first = resolve_code(project)
    assert first.load()() == 2
    assert resolve_code(project).key == first.key

    project.write_file(path, "N = 3")
    assert resolve_code(project).key != first.key
    assert resolve_code(project).load()() == 3

    project.write_file(path, "N = 2")
    assert resolve_code(project).key == first.key
    assert resolve_code(project).load()() == 2


@pytest.mark.parametrize(
    "path",
    [
        "ROOT / 'lib' / (NAME + '.csv')",
        "ROOT / 'lib/{}.csv'.format(NAME)",
        "ROOT / ('lib/%s.csv' % NAME)",
        "(ROOT / 'lib' / NAME).with_suffix('.csv')",
        "ROOT / 'lib'",
    ],
)
def test_key_changes_with_a_file_that_polars_reads_from_a_computed_path(project, path):
    project.write_file("features/custom.py", f"get = lambda: pl.read_csv({path})")
    project.write_file("lib/n.csv", "1")
    first_key = resolve_code(project).key
    project.write_file("unrelated.csv", "1")
    assert resolve_code(project).key == first_key
    project.write_file("lib/n.csv", "2")
    assert resolve_code(project).key != first_key


@pytest.mark.parametrize("deleted_directory", [".cache", "runs"])
def test_key_changes_with_a_file_in_the_settings_after_a_directory_is_deleted(project, deleted_directory):
    project.write_file("features/custom.py", "def get(path): ...")
    project.write_file("competition/n.csv", "1")
    first_key = resolve_code(project, settings={"path": "n.csv"}).key
    shutil.rmtree(project.root / deleted_directory)
    project.write_file("competition/n.csv", "2")
    assert resolve_code(project, settings={"path": "n.csv"}).key != first_key


def test_key_changes_when_a_glob_matches_another_file(project):
    project.write_file("features/custom.py", "DATA_FILES = ['lookups/*.parquet']\ndef get(): ...")
    project.write_file("lookups/a.parquet", "")
    first_key = resolve_code(project).key
    project.write_file("lookups/b.parquet", "")
    assert resolve_code(project).key != first_key


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("get = lambda: (ROOT / 'calls.log').write_text('x')", {}),
        ("get = lambda: polars.select(1).write_csv(ROOT / 'a.csv')", {}),
        ("get = lambda: polars.select(1).write_parquet(file=ROOT / 'a.parquet')", {}),
        ("OUTPUT = ROOT / 'a.csv'\nget = lambda: polars.select(1).write_csv(str(OUTPUT))", {}),
        ("get = lambda name='a.csv': polars.select(1).write_csv(ROOT / name)", {}),
        ("get = lambda name: polars.select(1).write_csv(ROOT / name)", {"name": "a.csv"}),
    ],
)
def test_key_ignores_a_file_that_the_code_writes(project, source, settings):
    project.write_file("features/custom.py", f"{HEADER}import polars\n{source}")
    first = resolve_code(project, settings=settings)
    first.load()(**settings)
    assert resolve_code(project, settings=settings).key == first.key


def test_key_changes_with_an_input_whose_variable_is_reused_for_an_output(project):
    source = "def get():\n    path = 'n.csv'\n    frame = scan(path)\n    path = 'out.csv'\n    frame.write_csv(path)"
    project.write_file("features/custom.py", source)
    project.write_file("n.csv", "1")
    first_key = resolve_code(project).key
    project.write_file("n.csv", "2")
    assert resolve_code(project).key != first_key


def test_lazy_import_finds_the_helper_beside_its_own_file(project):
    for directory in ("features", "competition"):
        project.write_file(f"{directory}/custom.py", "def get():\n    import helper\n    return helper.NAME")
        project.write_file(f"{directory}/helper.py", f"NAME = {directory!r}")
    step, metric = resolve_code(project).load(), resolve_code(project, "competition").load()
    assert [step(), metric(), step()] == ["features", "competition", "features"]


def test_find_changes_with_merged_baselines_reports_either_version(tmp_path):
    baselines = Baselines(tmp_path, "key")
    assert baselines.find_changes({"file": "mine"}) == {}
    baselines.write_entry("file", "theirs")
    assert baselines.find_changes({"file": "mine"}) == {"file": "mine"}
