"""CUDOS's part of the page."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from everlearn._core.block import Block, State
from everlearn._cudos.map_view import NO_OWNER, view_map
from everlearn._cudos.model import CUDOS
from everlearn._data.dataset import Dataset, sample_of
from everlearn._data.images import ImagesLike, at_size, squared_errors
from everlearn._report.history import MOST_CONTEXTS, PICTURES, Change, History, Picture, Portrait
from everlearn._report.page import Section, section
from everlearn._report.pictures import strip, thumbnail
from everlearn._report.traversal import traversal
from everlearn._report.words import counted, listed, shown

_MOST_DIMENSIONS = 40
_DRAWS_FOR_A_RANGE = 128
_LARGEST_MAP = 20  # nodes a side
_IMAGES_FOR_AN_ERROR = 256
_AT_AN_END = 4
_ORIGINS = {True: "drawn from", False: "nearest to a sample of"}
_NOTES = {
    True: "The model draws these pictures; they are not stored images.",
    False: "This model cannot draw. These are the kept thumbnails nearest to its samples.",
}


class Slider(NamedTuple):
    dimension: int
    context: int
    factor: str
    frames: int
    strip: str
    ends: tuple[list[str], ...] = ()
    """The thumbnails that are lowest and highest in it, if the model keeps any."""


class _Dimensions:
    """Which context uses which dimension, and which was the first to."""

    def __init__(self, model: CUDOS, rings: list[State]) -> None:
        self.active = model.active_dims_
        self.radii = {ring["radius"] for ring in rings}
        self.angles = {ring["angle"] for ring in rings}
        self.openers: dict[int, int] = {}
        for context, dimensions in enumerate(self.active):
            for dimension in dimensions:
                self.openers.setdefault(dimension, context)

    def new(self, context: int) -> list[int]:
        return [d for d in self.active[context] if self.openers[d] == context]

    def reused(self, context: int) -> list[int]:
        return [d for d in self.active[context] if self.openers[d] != context]

    def remark(self, context: int) -> str:
        new, reused = self.new(context), self.reused(context)
        brought = f"{counted(len(new), 'new dimension')} ({_named(new)})"
        kept = counted(len(reused), "earlier one") if reused else "none"
        return f"{brought if new else 'no new dimension'}, reusing {kept}"

    def displayed(self) -> list[int]:
        """All of them, or else the contexts' new ones in turn, so that each context has some."""
        places = {d: place for k in range(len(self.active)) for place, d in enumerate(self.new(k))}
        chosen = set(sorted(places, key=places.__getitem__)[:_MOST_DIMENSIONS])
        return [dimension for dimension in self.openers if dimension in chosen]


def parts(
    model: CUDOS, facts: State, test: Dataset | None, factors: Mapping[int, str]
) -> tuple[History, list[str], list[Section]]:
    """The history, further sentences, and the sections."""
    dimensions = _Dimensions(model, facts["rings"])
    changes = [
        Change.of(e, dimensions.remark(e["context"]) if e["kind"] == "new_context" else "")
        for e in facts["events"]
    ]
    history = History(facts, changes)
    contexts = range(min(model.n_contexts_, MOST_CONTEXTS))
    draws, has_pictures = facts["draws"], bool(facts["image_shape"])
    portraits = [_portrait(model, k, dimensions, _ORIGINS[draws]) for k in contexts]
    factors = {**{j: f"position in {axis}" for axis, j in facts["position"].items()}, **factors}
    sliders = _sliders(model, dimensions, factors) if draws else _lineups(facts, dimensions)
    sections = [
        history.timeline(),
        history.contexts(portraits, _NOTES[draws] if has_pictures else ""),
        section(
            "Dimensions",
            "dimensions",
            active=dimensions.active[:MOST_CONTEXTS],
            used=len(dimensions.openers),
            latents=model.settings["latents"],
            openers={d: dimensions.openers[d] for d in dimensions.displayed()},
            sliders=[slider for slider in sliders if slider.dimension not in dimensions.radii],
            angles=dimensions.angles,
            draws=draws,
        ),
    ]
    if has_pictures:
        sections.append(_map(model, facts))
    if test is not None and draws:
        sections.append(_reconstructions(model, test, facts["image_shape"]))
    return history, [], sections


def _portrait(model: CUDOS, context: int, dimensions: _Dimensions, origin: str) -> Portrait:
    drawn = model.sample(PICTURES if model.image_shape_ else 0, context=context)
    pictures = [Picture(thumbnail(image), f"{origin} context {context}") for image in drawn]
    kinds = {"new": dimensions.new(context), "reused": dimensions.reused(context)}
    facts = {counted(len(d), f"{kind} dimension"): _named(d, 12) for kind, d in kinds.items() if d}
    return Portrait(pictures, facts)


def _sliders(model: CUDOS, dimensions: _Dimensions, factors: Mapping[int, str]) -> list[Slider]:
    displayed = dimensions.displayed()
    openers = {dimensions.openers[dimension] for dimension in displayed}
    drawn = {context: model.sample(_DRAWS_FOR_A_RANGE, context=context) for context in openers}
    sliders = []
    for dimension in displayed:
        context = dimensions.openers[dimension]
        frames = traversal(model, model.transform(drawn[context]), dimension)
        factor = shown(factors.get(dimension, ""))
        sliders.append(Slider(dimension, context, factor, len(frames), strip(frames)))
    return sliders


def _lineups(facts: State, dimensions: _Dimensions) -> list[Slider]:
    by_dimension = {lineup["dimension"]: lineup for lineup in facts.get("lineups", ())}
    sliders = []
    for dimension in filter(by_dimension.__contains__, dimensions.displayed()):
        low, high, steps = (by_dimension[dimension][key] for key in ("low", "high", "steps"))
        ends = [*map(thumbnail, low[:_AT_AN_END])], [*map(thumbnail, high[-_AT_AN_END:])]
        context = dimensions.openers[dimension]
        sliders.append(Slider(dimension, context, "", len(steps), strip(steps), ends))
    return sliders


def _map(model: CUDOS, facts: State) -> Section:
    view = view_map(model)
    stride = math.ceil(len(view.owners) / _LARGEST_MAP)
    owners, prototypes = view.owners[::stride, ::stride], view.prototypes[::stride, ::stride]
    nodes = [
        (None if owner == NO_OWNER else int(owner), thumbnail(prototypes[place]))
        for place, owner in np.ndenumerate(owners)
    ]
    owned = np.bincount(view.owners[view.owners != NO_OWNER], minlength=model.n_contexts_)
    return section(
        "Map of prototypes",
        "map",
        nodes=nodes,
        side=len(owners),
        stride=stride,
        owned=owned[:MOST_CONTEXTS].tolist(),
        free=int((view.owners == NO_OWNER).sum()),
        age=facts["newest_context_steps"],
        draws=facts["draws"],
        anneal_steps=model.settings["anneal_steps"],
    )


def _reconstructions(model: CUDOS, test: Dataset, shape: list[int]) -> Section:
    part: ImagesLike = sample_of(test, _IMAGES_FOR_AN_ERROR).images
    originals = part.images if isinstance(part, Block) else at_size(part, *shape[1:])
    copies = model.inverse_transform(model.transform(originals))
    return section(
        "Reconstructions",
        "reconstructions",
        pairs=[
            (thumbnail(a), thumbnail(b)) for a, b in zip(originals[:PICTURES], copies, strict=False)
        ],
        error=float(squared_errors(originals, copies).mean()),
        images=len(originals),
    )


def _named(dimensions: list[int], most: int = 4) -> str:
    return listed([f"z{dimension}" for dimension in dimensions], most)
