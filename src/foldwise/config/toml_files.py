"""Reading and formatting TOML files, and the directories that hold them."""

import json
import re
import tomllib
from pathlib import Path

from foldwise.config.settings import Settings
from foldwise.errors import FoldwiseError, suggest_name

BACKSLASH_HINT = "Write a path with /, since a backslash between double quotes starts an escape sequence."

# The first pattern that matches the line of a syntax error selects the hint.
_SYNTAX_HINTS = {
    "[\u201c\u201d\u2018\u2019]": "The line has curly quotes, and TOML requires straight quotes.",
    "\u00a0": "The line has a no-break space (U+00A0), which is common in text copied from a web page.",
    r"\\": BACKSLASH_HINT,
    r"=\s*(True|False)\b": "Write true and false in lowercase.",
    r"=\s*-?\d+,\d": "Write a decimal point, not a comma.",
    r"=\s*(?!true|false)[A-Za-z]": "Put a string between quotes.",
}


def read_text(path: Path, errors: str = "replace") -> str:
    """Read the UTF-8 or UTF-16 file `path` and normalize its line endings. `errors` is as in `bytes.decode`."""
    content = path.read_bytes()
    return re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content), errors))


def read_toml(path: Path, source: str) -> Settings:
    """Parse the TOML file `path`, which error messages call `source`."""
    try:
        text = read_text(path, "strict")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise FoldwiseError(f"{source} is not saved as UTF-8. Save it again with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        match = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(match[1]) - 1] if match else text.rstrip().rpartition("\n")[2]
        hint = next((hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line)), "")
        raise FoldwiseError(f"{source} is not valid TOML: {error}. {hint}".strip()) from None
    except RecursionError:
        raise FoldwiseError(f"{source} nests its values too deeply.") from None


def format_toml(settings: Settings) -> str:
    """Format `settings` as TOML, with each step as a `[[step]]` table. Top-level empty lists are omitted."""
    import tomlkit

    return tomlkit.dumps({key: value for key, value in settings.items() if value != []})


def validate_name(name: str, entity_type: str) -> str:
    """Return `name` if it is a valid file stem for an `entity_type`, such as "model". Otherwise raise."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise FoldwiseError(f"{name!r} cannot name a {entity_type}. Use letters, digits, '_', '-' and '.'.")
    return name


class ConfigDirectory:
    """The directory `root / directory_name`, in which each TOML file defines one `entity_type`, such as "model"."""

    def __init__(self, root: Path, directory_name: str, entity_type: str) -> None:
        self.path = root / directory_name
        self._entity_type = entity_type

    def list_names(self) -> list[str]:
        """Return the sorted stems of the TOML files. Raise if a file's extension is only nearly `.toml`."""
        file_names = [path.name for path in self.path.glob("[!.]*.[tT][oO][mM][lL]*")]
        # Notepad appends .txt, and Windows hides it. Skipping such a file would silently omit its model.
        for name in file_names:
            if name.lower().endswith((".toml", ".toml.txt")) and not name.endswith(".toml"):
                raise FoldwiseError(f"{self.path.name}/{name} is not read, as its extension is not .toml. Rename it.")
        return sorted(name.removesuffix(".toml") for name in file_names if name.endswith(".toml"))

    def get_file_path(self, name: str) -> Path:
        """Return the path of the file that defines `name`, which need not exist."""
        return self.path / f"{name}.toml"

    def get_relative_path(self, name: str) -> str:
        """Return the path of the file that defines `name`, relative to the workspace."""
        return f"{self.path.name}/{name}.toml"

    def read_settings(self, name: str, referenced_by: str = "") -> Settings:
        """Parse the file that defines `name`. If there is none, the error message starts with `referenced_by`."""
        if not self.get_file_path(name).is_file():
            prefix = f"{referenced_by}: there" if referenced_by else "There"
            raise FoldwiseError(f"{prefix} is no {self._entity_type} {name!r}. {suggest_name(name, self.list_names())}")
        return read_toml(self.get_file_path(name), self.get_relative_path(name))
