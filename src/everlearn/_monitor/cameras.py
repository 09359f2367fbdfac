"""Which camera each image came from, and when, as a caller says it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Set
from numbers import Real
from typing import Any, TypeVar

from everlearn._core.errors import InputError
from everlearn._core.wording import printable
from everlearn._data.labels import tidy_label

T = TypeVar("T")

MOST_CAMERAS = 256
LONGEST_NAME = 100
_LAST_TIME = 1e11  # the year 5138; milliseconds since the epoch are past it


def check_camera(name: object) -> str:
    """The name in its one spelling."""
    if not isinstance(name, str):
        raise InputError(f"a camera's name must be a string, not {name!r:.60}")
    tidy = tidy_label(str.__str__(name)).strip(" ")
    if not 1 <= len(tidy) <= LONGEST_NAME or printable(tidy) != tidy:
        raise InputError(
            f"a camera's name is 1 to {LONGEST_NAME} printable characters on one line, "
            f"not {name!r:.60}"
        )
    return tidy


def check_room(known: Collection[str | None], names: Iterable[str | None]) -> None:
    new = [name for name in dict.fromkeys(names) if name not in known]
    if past := new[MOST_CAMERAS - len(known) :]:
        which = "the unnamed one" if past[0] is None else repr(past[0])
        raise InputError(
            f"a monitor watches at most {MOST_CAMERAS} cameras, and {which} would be one more; "
            "use the same name for a camera each time, or another monitor"
        )


def read_cameras(camera: Any) -> str | list[str | None] | None:
    return _one_or_each(camera, lambda name: None if name is None else check_camera(name))


def read_times(time: Any) -> float | list[float] | None:
    return None if time is None else _one_or_each(time, _check_time)


def _check_time(time: Any) -> float:
    if isinstance(time, bool) or not isinstance(time, Real) or not 0 <= float(time) < _LAST_TIME:
        raise InputError(f"a time is in seconds since 1970, as from time.time(), not {time!r:.60}")
    return float(time)


def _one_or_each(given: Any, check: Callable[[Any], T]) -> T | list[T]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(given, str | bytes | Mapping | Set) or not isinstance(given, Iterable):
        return check(given)
    return [*map(check, given)]
