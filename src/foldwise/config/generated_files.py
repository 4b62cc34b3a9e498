"""Files that foldwise generates. Each has a checksum, so that a file that the user has edited is never overwritten."""

from pathlib import Path

from foldwise.config.settings import Settings
from foldwise.config.toml_files import format_toml, read_text
from foldwise.storage.atomic import write_text
from foldwise.storage.keys import compute_key


def write_generated_file(path: Path, content: Settings | str) -> None:
    """Write `content`, which is settings or TOML text, to `path` below a header line with its checksum."""
    body = content if isinstance(content, str) else format_toml(content)
    write_text(path, f"{_format_header(body)}\n{body}")


def can_write_file(path: Path) -> bool:
    """Return whether `path` does not exist, or is a generated file that has not been edited."""
    if not path.exists():
        return True
    header, _, body = read_text(path).partition("\n")
    return header == _format_header(body)


def _format_header(body: str) -> str:
    """Return the header line. Rewording it would make every existing generated file count as edited."""
    return f"# Written by foldwise, which may write it again unless you edit it ({compute_key(body)[:8]})."
