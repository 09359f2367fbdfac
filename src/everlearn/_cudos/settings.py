"""CUDOS's settings. `docs/settings.md` explains each."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, get_args

from pydantic import Field

from everlearn._frontend.choice import FrontEndSettings
from everlearn._frontend.patches import PatchDictionary
from everlearn._monitor.contexts.tracker import TrackerSettings
from everlearn._training.encoder import EncoderSettings
from everlearn._training.nn.autoencoder import AutoencoderName

_ON_FEATURES = {
    "width": 1.0,
    "beta": 0.6,
    "independence": 4.0,
    "map_size": 10,  # their streams are short
    "anneal_steps": 80,
    "reuse_weight": 20.0,  # no colour is strange to the old encoder, so it can be trusted
    "node_weight": 0.0,
}


class CudosSettings(EncoderSettings, TrackerSettings, FrontEndSettings):
    PAPER: ClassVar[Mapping[str, Any]] = {
        **EncoderSettings.PAPER,
        "width": 1.0,
        "latents": 15,
        "beta": 1.0,
        "map_size": 20,
        "anneal_steps": 2000,
        "snapshot_every": 1500,
        "replay_ratio": 1.0,
        "replay_weight": 0.25,
        "reuse_weight": 1.0,
        "disentangle_weight": 0.35,
        "node_weight": 0.0,
        "independence": 0.0,
        "anchor_weight": 0.0,
        "head_start": False,
        "always_reopen": True,
        "turn_axes": False,
        "learn_shift": False,
    }

    NETWORKS: ClassVar[tuple[str, ...]] = get_args(AutoencoderName)
    DICTIONARY = PatchDictionary

    backbone: str = "dense"  # type: ignore[assignment]
    max_contexts: int = Field(default=10, ge=1)
    width: float = Field(default=0.67, gt=0, le=8)
    latents: int = Field(default=32, ge=1, le=1024)
    beta: float = Field(default=0.25, ge=0)
    spike_and_slab: bool = True
    spike_warmup: int = Field(default=300, ge=0)
    sparsity: float = Field(default=0.5, ge=0)
    self_organising: bool = True
    map_size: int = Field(default=12, ge=1, le=64)
    anneal_steps: int = Field(default=500, ge=1)
    detect_contexts: bool = True
    snapshot_every: int | None = Field(default=None, ge=1)
    replay_ratio: float = Field(default=0.5, gt=0, le=16)
    replay_weight: float = Field(default=0.75, ge=0)
    shared_mask: bool = True
    reuse_weight: float = Field(default=0.0, ge=0)
    node_weight: float = Field(default=3.0, ge=0)
    disentangle_weight: float = Field(default=2.0, ge=0)
    independence: float = Field(default=2.0, ge=0)
    anchor_weight: float = Field(default=100.0, ge=0)
    head_start: bool = True
    always_reopen: bool = False
    turn_axes: bool = True
    learn_shift: bool = True

    @property
    def draws(self) -> bool:
        """Whether the networks read pixels, and so can make pictures."""
        return self.front_end == "pixels"

    @property
    def shifts(self) -> bool:
        """Without spikes, the networks cannot give up dimensions for a position."""
        return self.learn_shift and self.draws and self.spike_and_slab

    # On pixels, any less would open a context for one writer's run in MNIST's published order.

    @property
    def feature_tolerance(self) -> float:
        return super().feature_tolerance * (2 if self.draws else 1)

    @property
    def lasting(self) -> int:
        return 64 * self.patience if self.draws else super().lasting

    def patch_atoms(self, side: int) -> int:
        """Beside pixels they are for the change test alone, which needs few."""
        return 16 if self.draws else super().patch_atoms(side)

    def without_effect(self) -> dict[str, str]:
        for_pixels = ("anchor_weight", "learn_shift")
        cause = "the networks read features, not pixels"
        return super().without_effect() | dict.fromkeys(() if self.draws else for_pixels, cause)

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> Self:
        settings = super().resolve(given)
        usual = settings.draws or settings.preset == "paper"
        return settings if usual else super().resolve({**_ON_FEATURES, **given})
