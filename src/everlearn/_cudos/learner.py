"""CUDOS's life cycle: watch the stream, snapshot at each change, and learn."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from everlearn._core.block import Block, Inputs, State
from everlearn._core.events import Event
from everlearn._core.seeds import generator
from everlearn._cudos.anchor import Outlines
from everlearn._cudos.gallery import Gallery
from everlearn._cudos.network import CudosNetwork, mean_squares
from everlearn._cudos.objective import TrainingPhase, drift, evaluate, reach
from everlearn._cudos.settings import CudosSettings
from everlearn._cudos.shift import Shift
from everlearn._cudos.turning import Turning
from everlearn._data.decode import ImageSpec
from everlearn._monitor.contexts.tracker import ContextScorer, ContextTracker, Decision
from everlearn._nn.devices import upload
from everlearn._training.encoder import Encoder, build_optimiser
from everlearn._training.nn.feature_autoencoder import FeatureAutoencoder
from everlearn._training.nn.som import neighbourhood_width
from everlearn._training.nn.state import module_state, restore_module

_SPIKE_LEARNING_RATE = 0.04
_HEAD_START = 0.6  # of the warm-up; the other free dimensions must wake before their spikes close
_FULL_PACE_STEPS, _LEAST_PACE = 300, 0.1
_REHEARSALS = 31  # steps on kept rows for each on new ones, while a context is young
_SHIFT_STEPS = 256
_SCORE_NAME = "reconstruction"
_SCORED_IMAGES = 32  # of a block; enough for a mean, at half the cost
_ERROR_FLOOR = 1e-4  # a smaller squared error is as good as none


class SpikeSlabLearner(Encoder[CudosSettings]):
    """All of CUDOS but its answers, which are in `model.py`."""

    _METHOD = "cudos"
    _SETTINGS = CudosSettings
    _DIVIDES_WORK = True

    def _close_task(self) -> None:
        self._flush()
        self._tracker.task_ended = True

    def _build(self, shape: ImageSpec) -> None:
        settings, front_end = self._settings, self._front_end
        self._model = CudosNetwork(settings, shape, front_end.width).to(self._device)
        self._turning = Turning(settings.latents).to(self._device)
        self._shift = Shift().to(self._device)
        self._outlines = Outlines(shape.side if settings.draws else 1).to(self._device)
        self._gallery = Gallery(shape, front_end.width) if front_end.width else None
        self._snapshot: CudosNetwork | None = None
        self._snapshot_step = self._context_step = 0
        scorer = ContextScorer(
            _SCORE_NAME, self._error, _best_fit, two_sided=False, scores_keep=False
        )
        self._tracker = ContextTracker(
            settings, shape.channels, front_end.content_width, scorer, settings.detect_contexts
        )
        self._connect({})

    def _connect(self, optimiser_state: State) -> None:
        self._optimiser = build_optimiser(
            self._settings, self._model, optimiser_state, spike_logits=_SPIKE_LEARNING_RATE
        )

    def _active(self) -> Tensor:
        active = self._learned()
        moves = self._shift.moves.float() @ self._shift.slots(self._settings.latents)
        return active | functional.pad(moves, (0, 0, 0, len(active) - len(moves))).bool()

    def _learned(self) -> Tensor:
        """(contexts, latents): the dimensions that the networks use."""
        return self._model.active().bool() | self._turning.settled_by(self._model.contexts)

    def _positions(self) -> Tensor:
        """The dimensions that the shift has taken from the networks."""
        return self._shift.slots(self._settings.latents).bool().any(0)

    def _centred(self, inputs: Inputs) -> Tensor:
        return self._shift.split(self._values(inputs), self._settings.latents)[0]

    def _values(self, inputs: Inputs) -> Tensor:
        return self._model.networks.read(upload(inputs, self._device))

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
            self._outlines.turn_over()
            if self._settings.turn_axes:
                self._turning.settle(self._model.active()[decision.left], decision.left)
            if event.context == self._model.contexts:
                self._model.add_context(parent=decision.left)
                if self._adds_no_factor(event):
                    self._model.seal(self._model.free(), slice(event.context, None))
                self._model.seal(self._positions())
                self._connect(self._optimiser.state)
                self._context_step = self._steps
        for block in decision.blocks:
            self._fit_shift(block)
            self._learn([block])
            if self._settings.turn_axes:
                rng = generator(self._settings.seed, "axes", self._steps)
                self._turning.update(self._model.active()[self._tracker.current], rng)

    def _adds_no_factor(self, event: Event) -> bool:
        """Whether a model that has settled on its dimensions draws the new images as well."""
        settings = self._settings
        settled = self._steps - self._context_step >= max(1, 2 * settings.spike_warmup)
        return settled and not settings.always_reopen and _SCORE_NAME not in event.causes

    def _take_snapshot(self) -> None:
        self._snapshot, self._snapshot_step = self._model.snapshot(), self._steps

    def _error(self, inputs: Inputs, context: int) -> Inputs:
        """Eq. 5's reconstruction error under one context's spikes, on a log scale."""
        networks, active = self._model.networks, self._model.active()[context]

        def log_error(chunk: Inputs) -> Tensor:
            values = self._centred(chunk)
            drawn = networks.expected(networks.decode(networks.encode(values)[0] * active))
            return (drawn.sub_(values).square_().mean((1, 2, 3)) + _ERROR_FLOOR).log()

        stride = max(1, min(2, len(inputs) // _SCORED_IMAGES))
        return self._finite(self._in_shards(log_error, inputs[::stride])).numpy()

    # Learning

    def _learn(self, blocks: Iterable[Block]) -> None:
        settings, context = self._settings, self._tracker.current
        for block in blocks:
            rng = generator(settings.seed, "block", self._steps)
            if isinstance(networks := self._model.networks, FeatureAutoencoder) and not context:
                networks.measure(upload(block.inputs, self._device))
            super()._learn([block])
            if self._gallery:
                self._gallery.offer(block, context, rng)
                super()._learn(self._rehearsals(self._gallery, len(block), rng))

    def _fit_shift(self, block: Block) -> None:
        """Whenever a young context's age doubles, since its first block may be partly foreign."""
        settings, context = self._settings, self._tracker.current
        age, steps = self._steps - self._context_step, math.ceil(len(block) / settings.batch_size)
        is_due = age < _SHIFT_STEPS and age.bit_length() < (age + steps).bit_length()
        if settings.shifts and is_due and context == self._model.contexts - 1:
            free = self._model.free().nonzero().flatten().tolist()
            self._shift.fit(self._values(block.inputs), context, free[1:])  # one stays for content
            self._model.seal(self._positions())

    def _rehearsals(self, gallery: Gallery, new: int, rng: np.random.Generator) -> Iterator[Block]:
        """A folder of photographs is too few steps in one pass, and steps on features are cheap."""
        size, youth = self._settings.batch_size, 2 * self._settings.spike_warmup
        for _ in range(min(_REHEARSALS * new // size, youth - (self._steps - self._context_step))):
            yield gallery.draw(self._tracker.current, size, rng)

    def _step(self, batch: Block, rng: np.random.Generator) -> Tensor:
        settings, model, context = self._settings, self._model, self._tracker.current
        if settings.snapshot_every and self._steps - self._snapshot_step >= settings.snapshot_every:
            self._take_snapshot()
        centred = self._centred(batch.inputs)
        if settings.draws and not self._steps:
            model.networks.centre_on(centred)
        ranks, age = self._ranks, self._steps - self._context_step
        values = centred[ranks.shard(len(batch))]
        maturity = min(1, (self._steps + 1) / (settings.spike_warmup + 1))
        warming_up, just_begun = (age < share * settings.spike_warmup for share in (1, _HEAD_START))
        snapshot, own_rng, persistence = self._snapshot, ranks.own(rng), None
        if settings.draws and settings.anchor_weight:
            self._outlines.note(centred)
            persistence = self._outlines.persistence() if snapshot else None
        phase = TrainingPhase(context, warming_up, just_begun, maturity, persistence)
        outcome = evaluate(model, snapshot, values, phase, settings, own_rng)
        if snapshot and self._gallery and settings.reuse_weight:
            kept = self._gallery.draw_others(context, len(values), own_rng)
            if len(kept):
                moved = drift(model, snapshot, self._values(kept.inputs))
                outcome.losses["drift"] = settings.reuse_weight * moved
        torch.stack(list(outcome.losses.values())).sum().backward()
        if phase.warming_up:
            model.spike_logits[context].grad = None
        loss, power = outcome.pixel_loss, mean_squares(outcome.posterior)
        ranks.average([*self._optimiser.gradients(), loss, power], len(batch))
        with model.bounded_spikes(context):
            self._optimiser.step(_pace(age) if settings.muon else 1)

        width = neighbourhood_width(model.map.side, age, settings.anneal_steps)
        model.update_map(outcome.codes, outcome.contexts, width, ranks)
        model.update_power(power, context)
        self._guard.note_codes(power[0].sum().sqrt(), reach(settings.latents))
        if settings.turn_axes:
            mean, log_variance, _ = outcome.posterior
            own = torch.stack([mean, (0.5 * log_variance).exp()], 1).detach()
            self._turning.note(ranks.join(own, len(batch)))
        return loss

    # Saving

    def _networks(self) -> Iterable[nn.Module]:
        return [self._model]

    def _method_state(self) -> State:
        return {
            **self._model.state_with(self._snapshot),
            "feature_limit": self._model.networks.feature_limit,
            "optimiser": self._optimiser.state,
            "tracker": self._tracker.state(),
            "snapshot_step": self._snapshot_step,
            "context_step": self._context_step,
            "task_ended": self._tracker.task_ended,
            "turning": module_state(self._turning) if self._settings.turn_axes else None,
            "shift": module_state(self._shift) if len(self._shift.moves) else None,
            "outlines": module_state(self._outlines),
            "gallery": self._gallery and self._gallery.state(),
        }

    def _restore_method(self, state: State) -> None:
        self._model.networks.feature_limit = state.get("feature_limit")  # none before 0.5.0
        self._snapshot = self._model.restore(state)
        self._connect(state["optimiser"])
        self._tracker.restore(state["tracker"])
        self._snapshot_step, self._context_step = state["snapshot_step"], state["context_step"]
        self._tracker.task_ended = state["task_ended"]
        if state.get("turning"):
            restore_module(self._turning, state["turning"])
        if state.get("outlines"):
            restore_module(self._outlines, state["outlines"])
        if state.get("shift"):
            self._shift = Shift.from_state(state["shift"]).to(self._device)
        if self._gallery:
            self._gallery.restore(state["gallery"])


def _pace(age: int) -> float:
    """Muon's steps do not shrink by themselves, and codes that jitter spoil the fitted axes."""
    return float(np.clip((_FULL_PACE_STEPS / (age + 1)) ** 2, _LEAST_PACE, 1))


def _best_fit(mismatches: Sequence[float]) -> int | None:
    """Eq. 5: the best of the existing spike vectors, if it is within its threshold."""
    best = int(np.argmin(mismatches))
    return best if mismatches[best] <= 1 else None
