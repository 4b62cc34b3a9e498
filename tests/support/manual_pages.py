"""Reading the code examples in the manual."""

import os
import re
import shlex
from pathlib import Path

from helpers import REPOSITORY, run_shell
from typer.testing import CliRunner

from foldwise.cli import app


def read_code_blocks(page, language):
    """Return the fenced `language` blocks of `page`, a path relative to the repository."""
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text("utf-8"), re.DOTALL)


def run_commands(script):
    """Run the lines and here-documents of the shell `script`. `foldwise` and `cd` run in this process, for speed."""
    for command in re.findall(r"[^\n]*<<'END'\n.*?\nEND$|[^\n]+", script, re.DOTALL | re.MULTILINE):
        program, *arguments = shlex.split(os.path.expandvars(command.partition("\n")[0]))
        if program == "cd":
            os.chdir(*arguments)
        elif program == "foldwise":
            assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0, command
        else:
            run_shell(command, Path.cwd())
