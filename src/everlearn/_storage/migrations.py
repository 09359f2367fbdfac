"""Bringing the header of an older model file up to the present format."""

from typing import Any

from everlearn._core.compat import Legacy

_BILINEAR = {"sharp_enlarging": False}
_ADDED_SETTINGS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "varigrow": {"herding": False, "pruning": "throughout", "vote_weight": 0.0, **_BILINEAR},
        "slda": _BILINEAR,
        "cn-dpm": _BILINEAR,
    },
    3: {"cudos": {"grey_weight": 1.0, "always_reopen": True}},
    4: {"cudos": {"turn_axes": False}},
}
"""By format version and method, each new setting at the value that earlier models acted on."""

_REPLACED_BEHAVIOUR = {
    4: [Legacy.FIRST_HEAD, Legacy.ENERGY_NOVELTY, Legacy.PIXEL_TESTS, Legacy.FIRST_OBJECTIVE]
}
"""By format version, what it changed for new models only."""

_FIRST_BACKBONE = {"revision": None, "readout": "last", "precision": "float32"}
"""How a pretrained backbone was read before format 4."""


def migrate(header: dict[str, Any]) -> None:
    for version, methods in _ADDED_SETTINGS.items():
        if header["format_version"] < version:
            header["settings"] = {**header["settings"], **methods.get(header["method"], {})}
    header.setdefault("compat", [])
    for version, replaced in _REPLACED_BEHAVIOUR.items():
        if header["format_version"] < version:
            header["compat"] += replaced
    if header["format_version"] < 4 and header.get("backbone"):
        header["backbone"] = {**_FIRST_BACKBONE, **header["backbone"]}
