"""Bringing an older model file up to the present format."""

from typing import Any

_BILINEAR = {"sharp_enlarging": False}
_ADDED_SETTINGS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "varigrow": {"herding": False, "pruning": "throughout", "vote_weight": 0.0, **_BILINEAR},
        "slda": _BILINEAR,
        "cn-dpm": _BILINEAR,
    },
    3: {"cudos": {"always_reopen": True}},
    4: {"cudos": {"turn_axes": False}},
    5: {"cudos": {"learn_shift": False, "node_weight": 0.0}},
}
"""By format version and method, each new setting at the value that earlier models acted on."""

_DROPPED_FROM_CUDOS = (
    "input_noise",
    "reuse_after_warmup",
    "swap_weight",
    "grey_weight",
    "mask_sharpness",
)

_FIRST_BACKBONE = {"revision": None, "readout": "last", "precision": "float32"}
"""How a pretrained backbone was read before format 4."""


def migrate_header(header: dict[str, Any]) -> None:
    for version, methods in _ADDED_SETTINGS.items():
        if header["format_version"] < version:
            header["settings"] = {**header["settings"], **methods.get(header["method"], {})}
    if header["format_version"] < 4 and header.get("backbone"):
        header["backbone"] = {**_FIRST_BACKBONE, **header["backbone"]}
    if header["format_version"] < 5 and header["method"] == "cudos":
        _drop_cudos_settings(header["settings"])


def migrate_state(header: dict[str, Any], state: dict[str, Any]) -> None:
    if header["format_version"] < 4 and header["n_seen"]:
        state["front_end"] = state.pop("filters", {})
        if "tracker" in state:
            _add_feature_test(state["tracker"])
    if header["format_version"] < 5 and header["method"] == "varigrow":
        from everlearn._storage.varigrow_migration import to_format_5  # which imports NumPy

        to_format_5(header, state)
    if header["format_version"] < 5 and state.get("turning"):
        _curves_for_outlines(state["turning"])


def _drop_cudos_settings(settings: dict[str, Any]) -> None:
    """On pixels, Eq. 8 relaxed after the warm-up. The pull to an old node has taken its place."""
    on_pixels = settings["backbone"] in ("dense", "conv", "table5")
    if on_pixels and settings["reuse_weight"] and settings["reuse_after_warmup"] < 1:
        settings |= {"reuse_weight": 0.0, "node_weight": 3.0}
    for name in _DROPPED_FROM_CUDOS:
        settings.pop(name, None)


def _curves_for_outlines(turning: dict[str, Any]) -> None:
    """Only a ring's radius had a curve, of 4 harmonics where there are now 8."""
    import numpy as np  # not needed to read a header

    outlines = turning.pop("axes.outlines") * (turning["axes.roles"] == 2)[:, None]
    turning["axes.curves"] = np.insert(outlines, [5] * 4 + [9] * 4, 0, axis=1)
    turning["axes.rates"] = np.ones(len(outlines), np.float32)


def _add_feature_test(tracker: dict[str, Any]) -> None:
    """It starts with no knowledge of any context, and learns them from the images that come."""
    habits = {"runs": [1.0], "label_runs": [1.0], "shifts": []}
    tracker |= {"cleared": [], "unexamined": [], "origin": tracker["current"], "habits": habits}
    tracker["census"].setdefault("seen", int(tracker["census"]["counts"].sum()))
    for profile in tracker["profiles"]:
        profile["features"] = None
