"""The method and settings that `learn` is asked for, and whether a saved model agrees."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from everlearn._core.errors import InputError
from everlearn._learners.base import Learner
from everlearn._learners.registry import learner_class


def gather_settings(assignments: Sequence[str], **flags: object) -> dict[str, Any]:
    """Values stay text; each method's settings convert and check them."""
    settings: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise InputError(f"--set takes NAME=VALUE, not {assignment!r}")
        name = name.replace("-", "_")
        if name in settings and str(settings[name]) != text:
            raise InputError(f"{name} is given twice, as {settings[name]} and as {text}")
        settings[name] = None if text.lower() in ("none", "null") else text
    return settings


def check_agreement(
    model: Learner[Any], path: Path, method: str | None, settings: Mapping[str, Any]
) -> None:
    if method is not None and learner_class(method) is not type(model):
        raise InputError(f"{path} is a {model._METHOD} model, but --method asks for {method}")
    saved = model.settings
    asked = model._SETTINGS.resolve({**saved, **settings}).model_dump()
    side, _, channels = model.image_shape_ or (None, None, None)
    in_effect = {**saved, "image_size": side, "channels": channels, "device": asked["device"]}
    differences = [
        f"{name} is {in_effect[name]}, not {asked[name]}"
        for name in settings
        if asked[name] not in (saved[name], in_effect[name])
    ]
    if differences:
        raise InputError(
            f"{path} was made with other settings: {'; '.join(differences)}. "
            "Leave them out, or start a new model file"
        )
