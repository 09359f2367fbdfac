"""The server's token, and keeping its files from other accounts."""

import os
import re
import secrets
import sys
from contextlib import suppress
from pathlib import Path

from everlearn._core.errors import InputError

TOKEN_VARIABLE, ASK_TOKEN_VARIABLE = "EVERLEARN_TOKEN", "EVERLEARN_ASK_TOKEN"
_TOKEN = re.compile(r"[!-~]+")


def given_token(variable: str) -> str | None:
    token = os.environ.get(variable, "").strip()
    if token and not _TOKEN.fullmatch(token):
        raise InputError(f"{variable} must be printable ASCII with no spaces")
    return token or None


def own_token(model: Path, *, may_write: bool) -> tuple[str, Path | None]:
    """The kept one, or else a new one; and its file, if it has one.

    One that another account could have read or written is no secret, and is not used.
    """
    file = Path(f"{os.path.realpath(model)}.token")
    with suppress(OSError, UnicodeError):
        if _is_private(file) and _TOKEN.fullmatch(token := file.read_text("utf-8-sig").strip()):
            return token, file
    token = secrets.token_hex(24)
    if may_write:
        with suppress(OSError):
            file.unlink(missing_ok=True)
            file.touch(0o600, exist_ok=False)
            if _is_private(file):  # some drives have no modes
                file.write_text(f"{token}\n", "utf-8")
                return token, file
    return token, None


def keep_private(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):  # some drives have no modes
            path.chmod(path.stat().st_mode & 0o700)


def _is_private(file: Path) -> bool:
    facts = file.stat()
    return sys.platform == "win32" or (facts.st_uid == os.geteuid() and not facts.st_mode & 0o077)
