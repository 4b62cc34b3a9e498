"""Keys: hashes of the inputs that determine a stored result."""

import json
import time
from contextlib import suppress
from pathlib import Path

import xxhash

_BLOCK_BYTES = 1 << 20
# Some file systems round timestamps to two seconds, so a newer file could change without changing its timestamp.
_TIMESTAMP_RESOLUTION_SECONDS = 2


def compute_key(*parts: object) -> str:
    """Return a 64-bit hexadecimal hash of `parts`, which must be JSON values. The order of dict keys is ignored."""
    return xxhash.xxh3_64_hexdigest(json.dumps(parts, sort_keys=True).encode())


def compute_content_key(path: Path, cache_directory: Path) -> str:
    """Return the digest of the file `path`. It is cached in `cache_directory` until the file's metadata changes."""
    stat = path.stat()
    cache_path = cache_directory / compute_key(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
    if cache_path.is_file():
        digest, _, checksum = cache_path.read_text("ascii", "replace").partition(" ")
        if checksum == compute_key(cache_path.name, digest):
            return digest
    is_cacheable = time.time() - max(stat.st_mtime, stat.st_ctime) > _TIMESTAMP_RESOLUTION_SECONDS
    digest = compute_file_digest(path)
    if is_cacheable:
        # The workspace may be read-only. The checksum detects a partial write.
        with suppress(OSError):
            cache_directory.mkdir(parents=True, exist_ok=True)
            cache_path.write_text(f"{digest} {compute_key(cache_path.name, digest)}", "ascii")
    return digest


def compute_file_digest(path: Path) -> str:
    """Return a 128-bit hexadecimal hash of the bytes of the file `path`."""
    hasher = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            hasher.update(block)
    return hasher.hexdigest()
