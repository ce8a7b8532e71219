"""Finding, downloading and verifying a data set's files. No file already present is changed."""

import hashlib
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

T = TypeVar("T")

CHECKSUMS = tomllib.loads(files(__package__).joinpath("checksums.toml").read_text("utf-8"))


def fetch(root: Path, name: str, url: str) -> Path:
    """The file `name` under `root`, downloaded from `url` if it is absent."""
    path = root / name
    checksum = CHECKSUMS.get(name)
    if not path.exists():
        with download(url, path, checksum) as complete:
            complete.rename(path)
    elif checksum not in (None, hashlib.sha256(path.read_bytes()).hexdigest()):
        raise _damaged(path, "its checksum is not the published file's")
    return path


@contextmanager
def download(url: str, destination: Path, checksum: str | None = None) -> Iterator[Path]:
    """Download into a scratch folder beside `destination`, and remove that folder afterwards."""
    import pooch

    destination.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".download-", dir=destination.parent) as scratch:
        path = Path(scratch, "file")
        pooch.get_logger().info("Downloading %s", url)
        try:
            pooch.HTTPDownloader()(url, path, None)
        except OSError as error:
            raise OSError(
                f"{destination} is missing, and downloading it from {url} failed: {error}"
            ) from error
        if checksum not in (None, pooch.file_hash(path)):
            raise OSError(f"the download from {url} has the wrong checksum and was discarded")
        yield path


def parse(path: Path, reader: Callable[[Path], T]) -> T:
    """`reader(path)`, naming the file if it cannot be understood."""
    try:
        return reader(path)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # pickle, gzip and pandas have no narrower error in common
        raise _damaged(path, str(error) or type(error).__name__) from error


def _damaged(path: Path, reason: str) -> ValueError:
    return ValueError(
        f"{path} is damaged or incomplete ({reason}); move it away to have it downloaded again"
    )
