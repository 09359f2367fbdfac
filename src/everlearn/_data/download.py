"""Fetching a published file, checked, from the first mirror that has it."""

from collections.abc import Sequence
from pathlib import Path

import pooch

from everlearn._core.errors import FileError

_TIMEOUT_SECONDS = 30


def download(name: str, sha256: str, mirrors: Sequence[str], folder: Path) -> None:
    """Leave `folder / name` with the right checksum, or leave nothing under that name."""
    failures = []
    for mirror in mirrors:
        try:
            pooch.retrieve(
                mirror + name,
                known_hash=f"sha256:{sha256}",
                fname=name,
                path=folder,
                downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS),
            )
        except OSError as error:  # includes every error of requests
            failures.append(f"{mirror}{name} ({type(error).__name__})")
        except ValueError:
            failures.append(f"{mirror}{name} (wrong checksum)")
        else:
            return
    raise FileError(
        f"cannot download {name}; tried {', '.join(failures)}. "
        f"Fetch it by hand (SHA-256 {sha256}) and put it in {folder}"
    )
