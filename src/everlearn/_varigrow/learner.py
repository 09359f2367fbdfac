"""VariGrow's life cycle: watch the stream, grow or go back, learn, and answer."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Literal, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from everlearn._core.block import Block, Inputs, State, join
from everlearn._core.files import PathLike
from everlearn._core.seeds import derive_seed, generator
from everlearn._core.settings import BY_PRESET
from everlearn._data.decode import ImageSpec
from everlearn._data.images import ImagesLike
from everlearn._frontend.base import Views
from everlearn._learner.classifier import Classifier
from everlearn._learner.graph import Graph
from everlearn._learner.journal import synchronised
from everlearn._learner.predictor import Answers, Predictor, traceable
from everlearn._monitor.contexts.description import stream_history
from everlearn._monitor.contexts.tracker import ContextScorer, ContextTracker, Decision
from everlearn._monitor.internals import monitor_for
from everlearn._monitor.monitor import Monitor
from everlearn._nn.architectures import BackboneName, architecture, on_features
from everlearn._nn.convnet import ConvNet
from everlearn._nn.devices import full_precision, upload
from everlearn._nn.pixels import augment, to_maps
from everlearn._varigrow.committee import Committee
from everlearn._varigrow.description import class_history, expert_sizes, pictures_of
from everlearn._varigrow.expert import Expert
from everlearn._varigrow.first_head import FirstHead
from everlearn._varigrow.generative_memory import GenerativeMemory
from everlearn._varigrow.head import ExpertFeatures, JointHead
from everlearn._varigrow.late_pruning import LatePruning
from everlearn._varigrow.mixture import free_energy, log_mixing
from everlearn._varigrow.settings import VariGrowSettings
from everlearn._varigrow.stored_memory import StoredMemory
from everlearn._varigrow.trainer import Trainer

_TYPICAL_PICTURES = 12


class VariGrow(Classifier[VariGrowSettings]):
    """Classifies a changing stream, and grows a small, pruned expert for each new context.

    Args:
        backbone: What the experts read. `"small"`, the default, is a network on pixels. The others
            are a pretrained model's name or folder, `"patches"` and `"vectors"`.
        replay: `"stored"`, or `"generative"` to keep no images.
        memory_size: The most images to store. 2,000 by default.
        seed: Fixes all randomness. 0 by default.
        preset: `"paper"` has the source's networks and sizes, which need a GPU.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        image_size: The side of the working size. By default from the backbone and the images.
        max_contexts: Growth stops here. 20 by default.
        **settings: The rest, which `docs/settings.md` lists.
    """

    _METHOD = "varigrow"
    _SETTINGS = VariGrowSettings
    _DIVIDES_WORK = True

    def __init__(
        self,
        *,
        backbone: PathLike = BY_PRESET,
        replay: Literal["stored", "generative"] = BY_PRESET,
        memory_size: int = BY_PRESET,
        seed: int = BY_PRESET,
        preset: Literal["cpu", "paper"] = "cpu",
        device: str = BY_PRESET,
        image_size: int | None = BY_PRESET,
        max_contexts: int = BY_PRESET,
        **settings: Any,
    ) -> None:
        own = {"backbone": backbone, "replay": replay, "memory_size": memory_size}
        common = {"seed": seed, "preset": preset, "device": device, "image_size": image_size}
        super().__init__(max_contexts=max_contexts, **own, **common, **settings)

    @synchronised
    def predictor(self) -> Predictor:
        """A snapshot that answers as the model does now, however much it learns afterwards."""
        return self._current_predictor()

    @synchronised
    def energies(self, images: ImagesLike, *, calibrated: bool = False) -> NDArray[np.float32]:
        """(N, contexts): each expert's free energy, which is low for images that it knows.

        Args:
            images: Anything that `predict` takes.
            calibrated: Measure each image against all that is usual in each context, so that
                the columns can be compared.
        """
        block, contexts = self._read(images), range(len(self._experts))
        columns = [np.zeros((0, len(contexts)), np.float32)]
        committee = self._committee() if calibrated else None
        for part in map(self._front_end.complete, block.split(self._batcher.block_size)):
            with torch.no_grad(), full_precision():
                if committee is None:
                    energies = torch.stack([self._energy(part.inputs, k) for k in contexts], 1)
                else:
                    energies = committee.energies(Views.of(part))
            columns.append(energies.float().numpy())
        return np.concatenate(columns)

    @synchronised
    def monitor(self, *, false_alarm_every: int = 10_000) -> Monitor:
        """A `Monitor` for which normal is what this model has learned. It never changes the model.

        The reference is the stored images, of which there must be 50. A model that stores none
        has no reference to give, so its monitor takes the first 300 arrivals as one.
        """
        self._check_fitted()
        stored, labels = None, []
        if isinstance(self._memory, StoredMemory) and self._settings.memory_size:
            waiting = [*self._tracker.held, self._batcher.waiting]
            stored = join([self._memory.reservoir.block(), *waiting])
            labels = [self._labels.by_id[target] for target in stored.targets]
        return monitor_for(self._settings, self._front_end, stored, labels, false_alarm_every)

    @property
    def _keeps_sources(self) -> bool:
        return self._settings.replay == "stored"

    def _build(self, shape: ImageSpec) -> None:
        settings, features, device = self._settings, self._front_end.width, self._device
        if features:
            self._plan = on_features(features, settings.width)
        else:
            name = cast(BackboneName, settings.backbone)
            self._plan = architecture(name, shape.side, shape.channels, settings.width)
        first = Expert(ConvNet(self._plan, 1, derive_seed(settings.seed, "expert", 0), device))
        self._experts = [first]
        self._trainer = Trainer(first, self._plan, settings)
        scorer = ContextScorer(
            "energy", self._energy, self._choose, two_sided=True, scores_keep=True
        )
        self._tracker = ContextTracker(settings, shape.channels, scorer)
        self._memory: StoredMemory | GenerativeMemory = (
            StoredMemory(settings, shape, features, first.width, device)
            if settings.replay == "stored"
            else GenerativeMemory(settings, shape, features, device)
        )
        self._heads = FirstHead(settings, self._front_end, self._memory)
        self._cached: tuple[tuple[int, int], Predictor] | None = None

    # Growing

    def _process_block(self, block: Block) -> None:
        for decision in self._tracker.review(block):
            self._apply_decision(decision)

    def _flush_held(self) -> None:
        for decision in self._tracker.settle():
            self._apply_decision(decision)
        if isinstance(self._memory, GenerativeMemory):  # keep nothing that speaks of one image
            groups = self._memory.groups
            self._tracker.forget_images(groups.forget_lone())
            assert self._heads.statistics
            self._heads.statistics.keep_only(groups.targets[groups.counts > 0])
        self._cached = None

    def _apply_decision(self, decision: Decision) -> None:
        if event := decision.event:
            self._events.append(event)
            if event.context != decision.left:
                self._hand_over(self._experts[decision.left], event.context)
        self._learn(decision.blocks)

    def _hand_over(self, left: Expert, context: int) -> None:
        left.prune()
        left.in_training = False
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
        if settings.prunes_late and (lessons := memory.lessons(parent, context - 1)):
            features = self._finite(lessons.features)
            rng = generator(settings.seed, "pruning", context)
            pruning = LatePruning(lessons.inputs, features, settings, self._ranks, rng)
            pruning.prune(parent, lessons.own_rows)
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
            self._heads.add(self._front_end.complete(block))
            self._memory.on_block(block, self._tracker.current, self._last_left(), rng)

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
        if settings.from_scratch:
            joined = augment(joined, settings.shift, settings.flip, rng)

        self._trainer.make_room(int(targets.max()) + 1)
        loss = self._trainer.step(joined, upload(targets, self._device), rng, self._ranks)
        self._experts[context].count(batch.targets)
        self._memory.expert_changed(self._experts[context])
        self._memory.on_batch(batch, incoming, context, rng)
        return loss

    # Answering

    def _answer(self, images: ImagesLike) -> Answers:
        return self.predictor().answer(images)  # learning need not wait for it

    def _predictor(self) -> Predictor:
        version = self._n_seen, self._steps
        if self._cached is None or self._cached[0] != version:
            with torch.inference_mode(False), torch.no_grad(), full_precision():
                committee = self._committee(self._fit_head())
            self._cached = version, Predictor(self._front_end, self._labels, committee)
        return self._cached[1]

    def _committee(self, head: JointHead | None = None) -> Committee:
        return Committee(self._experts, self._tracker.profiles, head, self._settings)

    def _maps(self, inputs: Inputs) -> Tensor:
        return to_maps(upload(inputs, self._device))

    def _features(self, inputs: Inputs) -> Tensor:
        maps = self._maps(inputs)
        return torch.cat([expert.features(maps) for expert in self._experts], dim=1).cpu()

    def _fit_head(self) -> JointHead | None:
        if self._settings.prediction == "mixture":
            return None
        features = partial(self._in_chunks, self._features)
        panel = ExpertFeatures(self._experts, len(self._labels), features, self._finite)
        unlearned = join([*self._tracker.held, self._batcher.waiting])
        return self._heads.fit(panel, self._front_end.complete(unlearned))

    def _graph(self) -> Graph:
        groups = np.argwhere(self._tracker.census.counts)[:_TYPICAL_PICTURES].tolist()
        each = _TYPICAL_PICTURES // max(len(groups), 1)
        pictures = [self._memory.pictures(k, target, each).images for k, target in groups]
        typical = np.concatenate([*pictures, self._batcher.waiting.images[:1]])
        outputs, labels = ("probabilities", "novelty"), self._labels.classes()
        return Graph(traceable(self.predictor()), outputs, {"labels": labels}, typical)

    # Describing

    def _details(self, pictures: int) -> State:
        labels, census = self._labels, self._tracker.census
        waiting = join([*self._tracker.undecided, self._batcher.waiting]).targets
        details = stream_history(self._tracker, len(self._batcher.waiting))
        each = zip(details["contexts"], self._experts, census.counts, strict=True)
        for context, expert, counts in each:
            context |= expert_sizes(expert, self._plan.widths)
            context["class_counts"] = labels.per_class(counts).tolist()
        shown = pictures_of(labels, census, self._memory, pictures)
        details["pictures"] = [*shown] if pictures and self.image_shape_ else []
        classes = class_history(labels, census, waiting, self._n_seen)
        return super()._details(pictures) | details | classes

    # Saving

    def _networks(self) -> Iterable[nn.Module]:
        return [expert.network for expert in self._experts]

    def _method_state(self) -> State:
        return {
            "experts": [expert.state() for expert in self._experts],
            "trainer": self._trainer.state(),
            **self._memory.state(),
            **self._heads.state(),
            "tracker": self._tracker.state(),
        }

    def _restore_method(self, state: State) -> None:
        self._tracker.restore(state["tracker"])
        self._memory.restore(state)
        self._heads.restore(state)
        self._experts = [Expert.from_state(s, self._plan, self._device) for s in state["experts"]]
        self._trainer = Trainer(self._experts[self._tracker.current], self._plan, self._settings)
        self._trainer.restore(state["trainer"])
