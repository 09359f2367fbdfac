"""CUDOS's life cycle: watch the stream, snapshot at each change, learn, encode and draw."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from everlearn._core.block import Block, Images, State
from everlearn._core.events import Event
from everlearn._core.settings import BY_PRESET
from everlearn._cudos.model import CudosNetwork, mean_squares
from everlearn._cudos.objective import TrainingPhase, evaluate
from everlearn._cudos.settings import CudosSettings
from everlearn._data.decode import ImageSpec
from everlearn._learner.encoder import Encoder, build_optimiser
from everlearn._learner.graph import Graph, Traceable
from everlearn._monitor.contexts.description import stream_history
from everlearn._monitor.contexts.tracker import ContextScorer, ContextTracker, Decision
from everlearn._nn.pixels import to_unit
from everlearn._nn.som import neighbourhood_width

_SPIKE_LEARNING_RATE = 0.04
_HEAD_START = 0.6  # of the warm-up; the other free dimensions must wake before Eq. 8 relaxes
_TYPICAL_PICTURES = 12
_SCORE_NAME = "reconstruction"
_SCORED_IMAGES = 32  # of a block; enough for a mean, at half the cost
_ERROR_FLOOR = 1e-4  # a smaller squared error is as good as none


class CUDOS(Encoder[CudosSettings]):
    """Learns the factors behind unlabelled images, and opens new dimensions for new factors.

    Args:
        seed: Fixes all randomness. 0 by default.
        preset: `"paper"` has the source's networks and sizes, which need a GPU.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        latents: Dimensions for all contexts together. 15 by default.
        image_size: The side of the working size. By default from the first images, up to 32.
        max_contexts: Growth stops here. 10 by default.
        **settings: The rest, which `docs/settings.md` lists.
    """

    _METHOD = "cudos"
    _SETTINGS = CudosSettings
    _DIVIDES_WORK = True

    def __init__(
        self,
        *,
        seed: int = BY_PRESET,
        preset: Literal["cpu", "paper"] = "cpu",
        device: str = BY_PRESET,
        latents: int = BY_PRESET,
        image_size: int | None = BY_PRESET,
        max_contexts: int = BY_PRESET,
        **settings: Any,
    ) -> None:
        common = {"seed": seed, "preset": preset, "device": device, "latents": latents}
        super().__init__(image_size=image_size, max_contexts=max_contexts, **common, **settings)

    def end_task(self) -> Self:
        """Say that the next images belong to another context. Also flushes."""
        return self._end_task()

    def _close_task(self) -> None:
        self._flush()
        self._tracker.task_ended = True

    def _build(self, shape: ImageSpec) -> None:
        self._model = CudosNetwork(self._settings, shape).to(self._device)
        self._snapshot: CudosNetwork | None = None
        self._snapshot_step = self._context_step = 0
        scorer = ContextScorer(
            _SCORE_NAME, self._error, _best_fit, two_sided=False, scores_keep=False
        )
        self._tracker = ContextTracker(
            self._settings,
            shape.channels,
            self._front_end.row_width,
            scorer,
            self._settings.detect_contexts,
        )
        self._connect({})

    def _connect(self, optimiser_state: State) -> None:
        self._optimiser = build_optimiser(
            self._settings, self._model, optimiser_state, spike_logits=_SPIKE_LEARNING_RATE
        )

    # Codes and pictures

    def _active(self) -> Tensor:
        return self._model.active()

    def _encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Where no context's spike is on, the posterior is a point mass at zero."""
        mean, log_variance = self._model.networks.encode(pixels)
        used = self._active().any(0)
        return mean.where(used, 0), (0.5 * log_variance).exp().where(used, 0)

    def _decode(self, codes: Tensor) -> Tensor:
        return self._model.networks.decode(codes)

    def _draw(self, contexts: Tensor, rng: np.random.Generator) -> Tensor:
        return self._decode(self._model.draw_from_prior(contexts, rng).code)

    def _graph(self) -> Graph:
        module = Traceable(lambda batch: (self._code(to_unit(batch)),), [self._model])
        metadata = {"active_dims": self.active_dims_}
        return Graph(module, ("codes",), metadata, self.sample(_TYPICAL_PICTURES))

    # Contexts

    def _process_block(self, block: Block) -> None:
        for decision in self._tracker.review(block):
            self._apply_decision(decision)

    def _flush_held(self) -> None:
        for decision in self._tracker.settle():
            self._apply_decision(decision)

    def _apply_decision(self, decision: Decision) -> None:
        if event := decision.event:
            self._events.append(event)
            self._take_snapshot()
            if event.context == self._model.contexts:
                self._model.add_context(parent=decision.left)
                if self._adds_no_factor(event):
                    self._model.seal_free_dimensions()
                self._connect(self._optimiser.state)
                self._context_step = self._steps
        self._learn(decision.blocks)

    def _adds_no_factor(self, event: Event) -> bool:
        """Whether a model that has settled on its dimensions draws the new images as well."""
        settings = self._settings
        settled = self._steps - self._context_step >= max(1, 2 * settings.spike_warmup)
        return settled and not settings.always_reopen and _SCORE_NAME not in event.causes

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
        return self._finite(self._in_shards(log_error, images[::stride]))

    # Learning

    def _step(self, batch: Block, rng: np.random.Generator) -> Tensor:
        settings, model, context = self._settings, self._model, self._tracker.current
        if settings.snapshot_every and self._steps - self._snapshot_step >= settings.snapshot_every:
            self._take_snapshot()
        if not self._steps:
            model.networks.centre_on(self._pixels(batch.images))
        ranks, age = self._ranks, self._steps - self._context_step
        pixels = self._pixels(batch.images[ranks.shard(len(batch))])
        maturity = min(1, (self._steps + 1) / (settings.spike_warmup + 1))
        warmup = settings.spike_warmup
        phase = TrainingPhase(context, age < warmup, age < _HEAD_START * warmup, maturity)
        outcome = evaluate(model, self._snapshot, pixels, phase, settings, ranks.own(rng))
        torch.stack(list(outcome.losses.values())).sum().backward()
        if phase.warming_up:
            model.spike_logits[context].grad = None
        loss, power = outcome.pixel_loss, mean_squares(outcome.posterior)
        ranks.average([*self._optimiser.gradients(), loss, power], len(batch))
        with model.bounded_spikes(context):
            self._optimiser.step()

        width = neighbourhood_width(model.map.side, age, settings.anneal_steps)
        model.update_map(outcome.codes, outcome.contexts, width, ranks)
        model.update_power(power, context)
        return loss

    # Describing

    def _details(self, pictures: int) -> State:
        model, details = self._model, stream_history(self._tracker, len(self._batcher.waiting))
        for k, context in enumerate(details["contexts"]):
            context["active_dims"] = model.active()[k].nonzero().flatten().tolist()
            context |= {"spikes": model.spike(k).tolist(), "map_usage": model.usage[k].tolist()}
        age = self._steps - self._context_step
        return details | {"map_codes": model.map.nodes().mean.tolist(), "newest_context_steps": age}

    # Saving

    def _networks(self) -> Iterable[nn.Module]:
        return [self._model]

    def _method_state(self) -> State:
        return {
            **self._model.state_with(self._snapshot),
            "optimiser": self._optimiser.state,
            "tracker": self._tracker.state(),
            "snapshot_step": self._snapshot_step,
            "context_step": self._context_step,
            "task_ended": self._tracker.task_ended,
        }

    def _restore_method(self, state: State) -> None:
        self._snapshot = self._model.restore(state)
        self._connect(state["optimiser"])
        self._tracker.restore(state["tracker"])
        self._snapshot_step, self._context_step = state["snapshot_step"], state["context_step"]
        self._tracker.task_ended = state["task_ended"]


def _best_fit(mismatches: Sequence[float]) -> int | None:
    """Eq. 5: the best of the existing spike vectors, if it is within its threshold."""
    best = int(np.argmin(mismatches))
    return best if mismatches[best] <= 1 else None
