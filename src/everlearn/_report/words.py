"""Numbers, lists and users' names as they read in a sentence."""

from collections.abc import Sequence

from everlearn._core.wording import counted, printable

__all__ = ["counted", "listed", "percent", "shown"]

_LONGEST_NAME = 60


def shown(name: object, longest: int = _LONGEST_NAME) -> str:
    """A label or a file name, with its middle left out if it is long."""
    text = printable(str(name))
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def listed(names: Sequence[object], most: int = 4) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    parts = [shown(name) for name in names[:most]]
    if len(names) > most:
        parts.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def percent(share: float) -> str:
    return f"{share:.1%}"
