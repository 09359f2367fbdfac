"""From what a request calls a class to the model's own label."""

import re
from collections.abc import Collection

from everlearn._core.errors import InputError
from everlearn._core.wording import printable
from everlearn._data.labels import Label, tidy_label
from everlearn._server.responses import MissingError

LONGEST_LABEL = 200
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


def known_label(given: Label, classes: Collection[Label]) -> Label:
    label = _match(str(given), classes)
    if label is None:
        raise MissingError(f"the model has no class {given!r:.200}")
    return label


def any_label(given: Label, classes: Collection[Label]) -> Label:
    """One of `classes`, or a new label of their type. Forms send even numbers as text."""
    if (label := _match(str(given), classes)) is not None:
        return label
    text = tidy_label(str(given)).strip()
    if not 1 <= len(text) <= LONGEST_LABEL or printable(text) != text:
        raise InputError(f"a label is 1 to {LONGEST_LABEL} printable characters on one line")
    if not any(isinstance(label, int) for label in classes):
        return text
    if not _WHOLE_NUMBER.fullmatch(text):
        raise InputError(f"this model's labels are whole numbers, but {text!r} is not")
    return int(text)


def _match(text: str, classes: Collection[Label]) -> Label | None:
    exact = {str(label): label for label in classes}
    tidy = {tidy_label(name).strip(): label for name, label in exact.items()}
    return exact.get(text, tidy.get(tidy_label(text).strip()))
