"""VariGrow's life cycle: watch the stream, grow or go back, learn, and answer."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from everlearn._core.block import Block, Images, Inputs, State, join
from everlearn._core.seeds import derive_seed, generator
from everlearn._data.decode import ImageSpec
from everlearn._frontend.backbone import Backbone, reopen_backbone
from everlearn._learner.classifier import Classifier
from everlearn._monitor.contexts.tracker import ContextScorer, ContextTracker, Decision
from everlearn._nn.architectures import BackboneName, architecture, on_features
from everlearn._nn.convnet import ConvNet
from everlearn._nn.devices import upload
from everlearn._nn.pixels import augment, to_maps
from everlearn._nn.process_group import SINGLE_PROCESS, ProcessGroup
from everlearn._stats.discriminant import Discriminant
from everlearn._varigrow.expert import Expert
from everlearn._varigrow.generative_memory import GenerativeMemory
from everlearn._varigrow.late_pruning import LatePruning
from everlearn._varigrow.memory import ExpertFeatures, Memory
from everlearn._varigrow.mixture import free_energy, log_mixing, mix
from everlearn._varigrow.pretrained import Pretrained
from everlearn._varigrow.settings import VariGrowSettings
from everlearn._varigrow.stored_memory import StoredMemory
from everlearn._varigrow.trainer import Trainer
from everlearn._varigrow.votes import with_votes


class VariGrow(Classifier[VariGrowSettings]):
    """Classifies a changing stream, and grows a small, pruned expert for each new context.

    Settings are keywords, such as `seed`, `backbone`, `replay`, `memory_size` and `max_contexts`;
    `docs/settings.md` lists them all.
    """

    _METHOD = "varigrow"
    _SETTINGS = VariGrowSettings
    _DIVIDES_WORK = True
    _pretrained: Pretrained | None = None

    def _as_block(self, images: Images, ranks: ProcessGroup = SINGLE_PROCESS) -> Block:
        settings = self._settings
        if not settings.pretrained:
            return super()._as_block(images)
        if not self._pretrained:
            with ranks.sync_errors():
                backbone = Backbone(settings.backbone, ImageSpec(*images.shape[2:]), self._device)
            self._pretrained = Pretrained(backbone)
        return self._pretrained.block(images, ranks)

    def _build(self, shape: ImageSpec) -> None:
        settings = self._settings
        features = self._pretrained.backbone.width if self._pretrained else 0
        if features:
            self._plan = on_features(features, settings.width)
        else:
            self._plan = architecture(
                cast(BackboneName, settings.backbone), shape.side, shape.channels, settings.width
            )
        first = ConvNet(self._plan, 1, derive_seed(settings.seed, "expert", 0), self._device)
        self._experts = [Expert(first)]
        self._trainer = Trainer(self._experts[0], self._plan, settings)
        scorer = ContextScorer(
            "energy", self._energy, self._choose, two_sided=True, scores_keep=True
        )
        self._tracker = ContextTracker(settings, shape.channels, scorer)
        self._memory = self._build_memory(features)
        self._head: tuple[tuple[int, ...], Discriminant | None] | None = None

    def _build_memory(self, features: int) -> Memory:
        settings, kept = self._settings, ImageSpec(*self._waiting.images.shape[2:])
        if settings.replay == "stored":
            return StoredMemory(settings, kept, features, self._experts[0].width, self._device)
        return GenerativeMemory(settings, kept, features, self._device, self._tracker)

    # Growing

    def _process_block(self, block: Block) -> None:
        for decision in self._tracker.review(block):
            self._apply_decision(decision)

    def _flush_held(self) -> None:
        for decision in self._tracker.settle():
            self._apply_decision(decision)
        self._memory.flush()
        self._head = None

    def _apply_decision(self, decision: Decision) -> None:
        if event := decision.event:
            self._events.append(event)
            if event.context != decision.left:
                self._hand_over(self._experts[decision.left], event.context)
        self._learn(decision.blocks)

    def _hand_over(self, left: Expert, context: int) -> None:
        left.prune()
        self._memory.expert_changed(left)
        if context == len(self._experts):
            self._grow()
        self._memory.enter(context, left)
        self._trainer = Trainer(self._experts[context], self._plan, self._settings)

    def _grow(self) -> None:
        """From the youngest expert, which has learned the most."""
        settings, memory, parent = self._settings, self._memory, self._experts[-1]
        context = len(self._experts)
        seed = derive_seed(settings.seed, "expert", context)
        self._experts.append(Expert(parent.network.widened(self._plan.widths, seed)))
        if settings.prunes_late and isinstance(memory, StoredMemory) and len(memory.reservoir):
            features = self._finite(memory.cache.features(parent))
            rng = generator(settings.seed, "pruning", context)
            pruning = LatePruning(memory.reservoir.inputs, features, settings, self._ranks, rng)
            pruning.prune(parent, memory.slots_of(context - 1))
            memory.expert_changed(parent)

    def _energy(self, inputs: Inputs, context: int) -> Tensor:
        expert, temperature = self._experts[context], self._settings.temperature
        logits = self._in_shards(lambda chunk: expert.own_logits(self._maps(chunk)), inputs)
        return self._finite(free_energy(logits, temperature))

    def _choose(self, mismatches: Sequence[float]) -> int | None:
        """The mode of q(z|x) for a block, whose energy is 0 at an expert's threshold."""
        energies = torch.tensor(mismatches, device="cpu") - 1
        best = int(log_mixing(energies, self._settings.alpha).argmax())
        return best if best < len(mismatches) else None

    # Learning

    def _learn(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            super()._learn([block])
            rng = generator(self._settings.seed, "memory", self._steps)
            self._memory.keep(block, self._tracker.current, self._last_left(), rng)

    def _last_left(self) -> Expert | None:
        visits = chain((event.context for event in reversed(self._events)), [0])
        return next((self._experts[k] for k in visits if k != self._tracker.current), None)

    def _step(self, batch: Block, rng: np.random.Generator) -> Tensor:
        settings, context = self._settings, self._tracker.current
        incoming = upload(batch.inputs, self._device)
        wanted = round(settings.replay_ratio * settings.batch_size)
        replayed, replayed_targets = self._memory.draw(wanted, rng)
        targets = np.concatenate([batch.targets, replayed_targets])
        joined = torch.cat([incoming, replayed])
        if not self._pretrained:
            joined = augment(joined, settings.shift, settings.flip, rng)

        self._trainer.make_room(int(targets.max()) + 1)
        loss = self._trainer.step(joined, upload(targets, self._device), rng, self._ranks)
        self._experts[context].count(batch.targets)
        self._memory.expert_changed(self._experts[context])
        self._memory.learn(batch, incoming, context, rng)
        return loss

    # Answering

    def _probabilities(self, images: Images) -> Tensor:
        head, settings = self._joint_head(), self._settings
        if head is None:
            return self._in_chunks(
                lambda chunk: mix(*self._logits_and_energies(chunk), settings.alpha), images
            )

        def joint(chunk: Images) -> Tensor:
            inputs = self._as_block(chunk).inputs
            features = self._features(inputs)
            logits = head.logits(self._memory.columns(torch.tensor(inputs, device="cpu"), features))
            return with_votes(logits, self._experts, features, settings.experts_vote).softmax(1)

        return self._in_chunks(joint, images)

    def _novelty(self, images: Images) -> Tensor:
        """The log odds that q(z|x) gives to an expert that does not exist yet."""

        def log_odds(chunk: Images) -> Tensor:
            shares = log_mixing(self._logits_and_energies(chunk)[1], self._settings.alpha)
            return shares[:, -1] - shares[:, :-1].logsumexp(1)

        return self._in_chunks(log_odds, images)

    def _logits_and_energies(self, images: Images) -> tuple[list[Tensor], Tensor]:
        """Each expert's logits, and their energies on one scale, (N, experts)."""
        block = self._as_block(images)
        maps = self._maps(block.inputs)
        logits = [expert.own_logits(maps).cpu() for expert in self._experts]
        energies = [
            profile.surprise(block.images, free_energy(own, self._settings.temperature))
            for profile, own in zip(self._tracker.profiles, logits, strict=True)
        ]
        return logits, torch.stack(energies, dim=1)

    def _maps(self, inputs: Inputs) -> Tensor:
        return to_maps(upload(inputs, self._device))

    def _features(self, inputs: Inputs) -> Tensor:
        maps = self._maps(inputs)
        return torch.cat([expert.features(maps) for expert in self._experts], dim=1).cpu()

    def _joint_head(self) -> Discriminant | None:
        """Fitted when first needed after learning. It follows from the state, so is not saved."""
        if self._settings.prediction == "mixture":
            return None
        version = (self._n_seen, self._steps)
        if self._head is None or self._head[0] != version:
            with torch.no_grad(), self._no_autocast():
                self._head = version, self._fit_head()
        return self._head[1]

    def _fit_head(self) -> Discriminant | None:
        features = partial(self._in_chunks, self._features)
        panel = ExpertFeatures(self._experts, len(self._numbers), features, self._finite)
        return self._memory.fit_head(panel, join([*self._tracker.held, self._waiting]))

    # Saving

    def _networks(self) -> Iterable[nn.Module]:
        return [expert.network for expert in self._experts]

    def _header(self) -> dict[str, Any]:
        if not (self._pretrained and self._shape):
            return super()._header()
        name, fingerprint = self._settings.backbone, self._pretrained.backbone.fingerprint
        return {**super()._header(), "backbone": {"name": name, "fingerprint": fingerprint}}

    def _restore(self, header: dict[str, Any], state: State) -> None:
        if self._settings.pretrained and header["image_shape"]:
            shape = ImageSpec(*header["image_shape"][1:])
            backbone = reopen_backbone(header["backbone"], shape, self._device)
            self._pretrained = Pretrained(backbone)
        super()._restore(header, state)

    def _method_state(self) -> State:
        return {
            "experts": [expert.state() for expert in self._experts],
            "trainer": self._trainer.state(),
            **self._memory.state(),
            "tracker": self._tracker.state(),
        }

    def _restore_method(self, state: State) -> None:
        self._tracker.restore(state["tracker"])
        self._memory.restore(state)
        self._experts = [Expert.from_state(s, self._plan, self._device) for s in state["experts"]]
        self._trainer = Trainer(self._experts[self._tracker.current], self._plan, self._settings)
        self._trainer.restore(state["trainer"])
