"""CUDOS's life cycle: watch the stream, snapshot at each change, learn, encode and draw."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from everlearn._core.block import Block, Images, State
from everlearn._core.errors import InputError
from everlearn._core.seeds import generator
from everlearn._data.decode import Shape
from everlearn._data.images import ImagesLike
from everlearn._data.limits import check_unpacked_size
from everlearn._drift.tracker import ContextTracker, Judge, Verdict
from everlearn._learners.base import Learner
from everlearn._learners.cudos.model import SPIKE_LOGIT_LIMIT, Model
from everlearn._learners.cudos.objective import evaluate
from everlearn._learners.cudos.settings import CudosSettings
from everlearn._learners.cudos.som import neighbourhood_width
from everlearn._nn.devices import upload
from everlearn._nn.optimiser import Optimiser, Rule
from everlearn._nn.pixels import to_bytes
from everlearn._nn.state import module_state, restore_module

_SPIKE_LEARNING_RATE = 0.04
_MUON_RATE_FACTOR = 30  # its steps have unit spectral norm, so they are small for each weight
_SCORED_IMAGES = 32  # of a block; enough for a mean, at half the cost
_ERROR_FLOOR = 1e-4  # a smaller squared error is as good as none


class CUDOS(Learner[CudosSettings]):
    """Learns the factors behind unlabelled images, and opens new dimensions for new factors.

    Settings are keywords, such as `seed`, `preset`, `latents` and `max_contexts`;
    `docs/settings.md` lists them all.
    """

    _METHOD = "cudos"
    _SETTINGS = CudosSettings

    @property
    def active_dims_(self) -> list[list[int]]:
        """For each context, the latent dimensions that it uses."""
        if self._shape is None:
            return []
        return [row.nonzero().flatten().tolist() for row in self._model.active()]

    def end_task(self) -> Self:
        """Say that the next images belong to another context. Also flushes."""
        if self._shape is not None:
            self.flush()
            self._task_ended = True
        return self

    def transform(self, images: ImagesLike) -> NDArray[np.float32]:
        """(N, latents) posterior means, zero in the dimensions that no context uses."""
        working = self._working(images)
        used = self._model.active().any(0)

        def encode(chunk: Images) -> Tensor:
            return self._model.networks.encode(self._pixels(chunk))[0].where(used, 0)

        return self._in_chunks(encode, working).numpy()

    def inverse_transform(self, codes: ArrayLike) -> Images:
        """The pictures for (N, latents) codes, as uint8 (N, H, W, C) at the working size."""
        self._fitted_shape()

        def decode(chunk: NDArray[np.float32]) -> Tensor:
            return to_bytes(self._model.networks.decode(upload(chunk, self._device)).sigmoid_())

        return self._in_chunks(decode, self._checked_codes(codes)).numpy()

    def sample(self, n: int = 1, *, context: int | None = None, seed: int = 0) -> Images:
        """Draw `n` pictures from the map. The same `seed` gives the same ones.

        Args:
            n: How many.
            context: The context to draw from. By default they take turns.
            seed: Change it for other pictures.
        """
        side, channels = self._fitted_shape()
        if not isinstance(n, Integral) or n < 0:
            raise InputError(f"n must be a whole number of at least 0, not {n!r}")
        if context is not None and context not in range(self.n_contexts_):
            raise InputError(f"context must lie in 0..{self.n_contexts_ - 1}, not {context!r}")
        check_unpacked_size(f"a sample of {n:,} images", int(n) * side * side * channels)
        contexts = np.arange(n) % self.n_contexts_ if context is None else np.full(n, int(context))
        rng = generator(self._settings.seed, f"sample {seed}")
        codes = self._in_chunks(
            lambda chunk: self._model.draw_from_prior(upload(chunk, self._device), rng).code,
            contexts,
        )
        return self.inverse_transform(codes)

    def _checked_codes(self, codes: Any) -> NDArray[np.float32]:
        try:
            array = np.asarray(
                codes.float().numpy(force=True) if torch.is_tensor(codes) else codes, np.float32
            )
        except (TypeError, ValueError):
            raise InputError("codes must be an array of numbers") from None
        if array.ndim != 2 or array.shape[1] != self._settings.latents:
            raise InputError(f"codes must be (N, {self._settings.latents}), not {array.shape}")
        if not np.isfinite(array).all():
            raise InputError("codes hold NaN or infinite values")
        return array

    def _build(self, shape: Shape) -> None:
        self._model = Model(self._settings, shape).to(self._device)
        self._snapshot: Model | None = None
        self._snapshot_step = self._context_step = 0
        self._task_ended = False
        judge = Judge("reconstruction", self._error, _best_fit, two_sided=False, scores_keep=False)
        self._tracker = ContextTracker(self._settings, shape.channels, judge)
        self._connect({})

    def _connect(self, moments: State) -> None:
        rate, parameters = self._settings.learning_rate, dict(self._model.named_parameters())
        spikes = {n: parameters.pop(n) for n in [*parameters] if n.startswith("spike_logits")}
        hidden = self._model.networks.hidden_weights() if self._settings.muon else set()
        matrices = {n: parameters.pop(n) for n in [*parameters] if parameters[n] in hidden}
        groups = [
            (Rule(rate), parameters),
            (Rule(_MUON_RATE_FACTOR * rate, muon=True), matrices),
            (Rule(_SPIKE_LEARNING_RATE), spikes),
        ]
        self._optimiser = Optimiser(groups, moments)

    # Contexts

    def _absorb(self, block: Block) -> None:
        leaving = self._tracker.current
        if self._task_ended:
            self._task_ended = False
            self._carry_out(self._tracker.begin_task(block), leaving)
        elif self._settings.detect_contexts:
            self._carry_out(self._tracker.review(block), leaving)
        else:
            self._carry_out(self._tracker.accept(block), leaving)

    def _settle(self) -> None:
        leaving = self._tracker.current
        self._carry_out(self._tracker.settle(), leaving)

    def _carry_out(self, verdict: Verdict, leaving: int) -> None:
        if event := verdict.event:
            self._events.append(event)
            self._take_snapshot()
            if event.context == self._model.contexts:
                self._model.add_context(parent=leaving)
                self._connect(self._optimiser.state)
                self._context_step = self._steps
        self._learn(verdict.blocks)

    def _take_snapshot(self) -> None:
        self._snapshot, self._snapshot_step = self._model.snapshot(), self._steps

    def _error(self, images: Images, context: int) -> Tensor:
        """Eq. 5's reconstruction error under one context's spikes, on a log scale."""
        networks, active = self._model.networks, self._model.active()[context]

        def log_error(chunk: Images) -> Tensor:
            pixels = self._pixels(chunk)
            drawn = networks.decode(networks.encode(pixels)[0] * active).sigmoid_()
            return (drawn.sub_(pixels).square_().mean((1, 2, 3)) + _ERROR_FLOOR).log()

        stride = max(1, min(2, len(images) // _SCORED_IMAGES))
        return self._finite(self._in_chunks(log_error, images[::stride]))

    # Learning

    def _step(self, batch: Block, rng: np.random.Generator) -> Tensor:
        settings, model, context = self._settings, self._model, self._tracker.current
        if settings.snapshot_every and self._steps - self._snapshot_step >= settings.snapshot_every:
            self._take_snapshot()
        pixels = self._pixels(batch.images)
        if not self._steps:
            model.networks.centre_on(pixels)
        age = self._steps - self._context_step
        warming_up = age < settings.spike_warmup
        outcome = evaluate(model, self._snapshot, pixels, context, warming_up, settings, rng)
        torch.stack(list(outcome.losses.values())).sum().backward()
        if warming_up:
            model.spike_logits[context].grad = None
        self._optimiser.step()
        model.spike_logits[context].detach().clamp_(-SPIKE_LOGIT_LIMIT, SPIKE_LOGIT_LIMIT)

        width = neighbourhood_width(model.map.side, age, settings.anneal_steps)
        model.update_map(outcome.codes, outcome.contexts, width)
        model.update_power(outcome.posterior, context)
        return outcome.losses["reconstruction"] / pixels[0].numel()

    # Saving

    def _networks(self) -> Iterable[nn.Module]:
        return [self._model]

    def _method_state(self) -> State:
        return {
            "model": module_state(self._model),
            "snapshot": self._snapshot and module_state(self._snapshot),
            "optimiser": self._optimiser.state,
            "tracker": self._tracker.state(),
            "snapshot_step": self._snapshot_step,
            "context_step": self._context_step,
            "task_ended": self._task_ended,
        }

    def _restore_method(self, state: State) -> None:
        if state["snapshot"]:
            self._restore_model(state["snapshot"])
            self._take_snapshot()
        self._restore_model(state["model"])
        self._connect(state["optimiser"])
        self._tracker.restore(state["tracker"])
        self._snapshot_step, self._context_step = state["snapshot_step"], state["context_step"]
        self._task_ended = state["task_ended"]

    def _restore_model(self, saved: State) -> None:
        while self._model.contexts < len(saved["usage"]):
            self._model.add_context(parent=0)
        restore_module(self._model, saved)


def _best_fit(mismatches: Sequence[float]) -> int | None:
    """Eq. 5: the best of the existing spike vectors, if it is within its threshold."""
    best = int(np.argmin(mismatches))
    return best if mismatches[best] <= 1 else None
