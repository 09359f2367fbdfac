"""CUDOS as its users see it: settings, codes, pictures and its description."""

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from everlearn._core.block import Block, Images, Inputs, State, join
from everlearn._core.files import PathLike
from everlearn._core.settings import BY_PRESET
from everlearn._cudos.gallery import matched, nearest
from everlearn._cudos.learner import SpikeSlabLearner
from everlearn._learner.graph import Graph
from everlearn._monitor.contexts.description import stream_history
from everlearn._nn.devices import upload
from everlearn._nn.pixels import to_bytes
from everlearn._training.nn.feature_autoencoder import FeatureAutoencoder

_TYPICAL_PICTURES = 12


class CUDOS(SpikeSlabLearner):
    """Learns the factors behind unlabelled images, and opens new dimensions for new factors.

    Args:
        backbone: What it reads. `"dense"`, the default, is a network on pixels, for simple scenes.
            The others are a pretrained model's name or folder, `"patches"` and `"vectors"`.
        seed: Fixes all randomness. 0 by default.
        preset: `"paper"` has the source's networks and sizes, which need a GPU.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        latents: Dimensions for all contexts together. 32 by default.
        image_size: The side of the working size. By default from the backbone and the images.
        max_contexts: Growth stops here. 10 by default.
        **settings: The rest, which `docs/settings.md` lists.
    """

    def __init__(
        self,
        *,
        backbone: PathLike = BY_PRESET,
        seed: int = BY_PRESET,
        preset: Literal["cpu", "paper"] = "cpu",
        device: str = BY_PRESET,
        latents: int = BY_PRESET,
        image_size: int | None = BY_PRESET,
        max_contexts: int = BY_PRESET,
        **settings: Any,
    ) -> None:
        own = {"backbone": backbone, "latents": latents, "max_contexts": max_contexts}
        common = {"seed": seed, "preset": preset, "device": device, "image_size": image_size}
        super().__init__(**own, **common, **settings)

    def end_task(self) -> Self:
        """Say that the next images belong to another context. Also flushes."""
        return self._end_task()

    # Codes and pictures. Until `_shown`, a picture is a code in the networks' own coordinates.

    def _encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        mean, deviation = self._unturned(pixels)
        return self._turning.axes(mean), self._turning.axes.deviations(mean, deviation)

    def _code(self, pixels: Tensor) -> Tensor:
        codes: Tensor = self._turning.axes(self._unturned(pixels)[0])
        return codes.where(self._active().any(0), 0)

    def _unturned(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior is a point mass for a position, and at zero where no spike is on."""
        centred, position = self._shift.split(pixels, self._settings.latents)
        mean, log_variance = self._model.networks.encode(centred)
        used = self._learned().any(0) & ~self._positions()
        return mean.where(used, position), (0.5 * log_variance).exp().where(used, 0)

    def _decode(self, codes: Tensor) -> Tensor:
        return self._turning.axes.undo(codes)

    def _draw(self, contexts: Tensor, rng: np.random.Generator) -> Tensor:
        drawn = self._model.draw_from_prior(contexts, rng).code
        if self._settings.shifts:
            return drawn + self._shift.draw(contexts, self._model.noise(len(drawn), rng))
        if not self._shows_thumbnails:
            return drawn
        kept, codes = self._kept()
        among = self._decode(codes.to(self._device))
        is_foreign = contexts[:, None] != upload(kept.targets, self._device)
        return among[nearest(drawn, among, is_foreign)]

    def _shown(self, decode: Callable[[Any], Tensor], rows: Any) -> Images:
        networks = self._model.networks
        if self._shows_thumbnails:
            kept, codes = self._kept()
            among = self._decode(codes.to(self._device))
            slots = self._in_chunks(lambda chunk: nearest(decode(chunk), among), rows)
            return kept.images.take(slots.tolist(), axis=0)
        if isinstance(networks, FeatureAutoencoder):
            to_rows = networks.rows
            return self._in_chunks(lambda c: to_rows(networks.decode(decode(c))), rows).numpy()
        return self._in_chunks(lambda chunk: self._picture(decode(chunk)), rows).numpy()

    def _picture(self, codes: Tensor) -> Tensor:
        centred = self._model.networks.decode(codes.where(~self._positions(), 0)).sigmoid_()
        return to_bytes(self._shift.put_back(centred, codes))

    @property
    def _shows_thumbnails(self) -> bool:
        return bool(self._gallery and self.image_shape_)

    def _copy_errors(self, block: Block) -> NDArray[np.float64]:
        if not self._gallery:
            return super()._copy_errors(block)

        def errors(inputs: Inputs) -> Tensor:
            values = self._values(inputs)
            copies = self._model.networks.decode(self._redraw(values))
            return (copies - values).square().mean((1, 2, 3))

        return self._in_chunks(errors, self._inputs(block)).double().numpy()

    def _kept(self) -> tuple[Block, Tensor]:
        """The real images that it can show, and their codes."""
        assert self._gallery
        kept = self._gallery.block() or self._front_end.complete(self._unlearned())
        return kept, self._in_chunks(lambda c: self._code(self._values(c)), kept.inputs)

    def _unlearned(self) -> Block:
        return join([*self._tracker.held, self._batcher.waiting])

    def _graph(self) -> Graph:
        front_end, networks = self._front_end, self._model.networks

        def codes(batch: Tensor) -> tuple[Tensor]:
            inputs = front_end.trace(batch).inputs if front_end.width else batch
            return (self._code(networks.read(inputs)),)

        modules = [self._model, self._turning, self._shift]
        metadata = {"active_dims": self.active_dims_}
        typical = self.sample(_TYPICAL_PICTURES)
        return Graph(codes, modules, ("codes",), metadata, typical, lambda x: (self.transform(x),))

    # Describing

    def _details(self, pictures: int) -> State:
        model, details = self._model, stream_history(self._tracker, len(self._batcher.waiting))
        for k, context in enumerate(details["contexts"]):
            context["active_dims"] = self.active_dims_[k]
            context |= {"spikes": model.spike(k).tolist(), "map_usage": model.usage[k].tolist()}
        axes = self._turning.axes
        return details | {
            "map_codes": axes(model.prototypes()).tolist(),
            "newest_context_steps": self._steps - self._context_step,
            "draws": self._settings.draws,
            "rings": [{"angle": j, "radius": int(axes.partners[j])} for j in axes.angles],
            "position": self._shift.named_dimensions(),
            **(self._exhibits(pictures) if pictures and self._shows_thumbnails else {}),
        }

    def _exhibits(self, count: int) -> State:
        """Kept thumbnails for the map's nodes, and for each dimension's ends and steps between."""
        kept, codes = self._kept()
        lineups = []
        for dimension in sorted({j for active in self.active_dims_ for j in active}):
            values, order = (part.numpy() for part in codes[:, dimension].sort())
            steps = abs(np.linspace(values[0], values[-1], count)[:, None] - values).argmin(1)
            rows = {"low": order[:count], "high": order[-count:], "steps": order[steps]}
            lineups.append({"dimension": dimension} | {k: kept.images[v] for k, v in rows.items()})
        tiles = matched(self._model.prototypes(), self._decode(codes.to(self._device)))
        return {"lineups": lineups, "map_pictures": kept.images[tiles]}
