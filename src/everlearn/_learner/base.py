"""What every learner shares: taking in a stream, counting it, and saving itself."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from everlearn._core.block import Block, Images, Indices, State, join
from everlearn._core.errors import DivergenceError, InputError, NotFittedError
from everlearn._core.events import Event
from everlearn._core.files import PathLike
from everlearn._core.heap import keep_freed_memory
from everlearn._core.seeds import generator
from everlearn._core.settings import Settings
from everlearn._data.decode import ImageSpec
from everlearn._data.images import ImagesLike, as_pictures, to_working_size, working_shape
from everlearn._data.labels import Label, LabelsLike
from everlearn._nn.devices import resolve_device, upload
from everlearn._nn.pixels import to_unit
from everlearn._nn.process_group import SINGLE_PROCESS, ProcessGroup
from everlearn._storage import model_file

SettingsT = TypeVar("SettingsT", bound=Settings)

FULL_BLOCK = 64
_ACCELERATOR_BLOCK = 256  # a check waits for the device, so there it comes less often
_PIXELS_PER_QUERY = 128 * 32 * 32
_RUNAWAY_LOSS = 1e3  # nats for one label or one pixel


class Learner(ABC, Generic[SettingsT]):
    """Cuts the stream into blocks of whole batches, whatever the calls that brought it."""

    _METHOD: ClassVar[str]
    _DIVIDES_WORK: ClassVar[bool] = False
    """Whether several ranks can train it, as `_ranks`."""
    _SETTINGS: type[SettingsT]
    _waiting: Block

    def __init__(self, **settings: Any) -> None:
        self._settings = self._SETTINGS.resolve(settings)
        self._device = resolve_device(self._settings.device)
        self._shape: ImageSpec | None = None
        self._ranks = SINGLE_PROCESS
        self._n_seen = 0
        self._steps = 0
        self._events: list[Event] = []
        self._worst_loss = torch.zeros((), dtype=torch.float32, device=self._device)

    def __repr__(self) -> str:
        defaults = self._SETTINGS.resolve({"preset": self._settings.preset}).model_dump()
        defaults["preset"] = "cpu"
        changed = [f"{k}={v!r}" for k, v in self.settings.items() if v != defaults[k]]
        return f"{type(self).__name__}({', '.join(changed)})"

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of every setting, with the preset filled in."""
        return self._settings.model_dump()

    @property
    def n_seen_(self) -> int:
        """Images offered so far. An image counts once in each epoch."""
        return self._n_seen

    @property
    def n_contexts_(self) -> int:
        """Contexts found so far: 0 before the first image, then at least 1."""
        return 0 if self._shape is None else 1 + sum(e.kind == "new_context" for e in self._events)

    @property
    def events_(self) -> list[Event]:
        """The changes noticed so far, oldest first."""
        return list(self._events)

    @property
    def image_shape_(self) -> tuple[int, int, int] | None:
        """The working size (H, W, C), once the first call has fixed it."""
        return self._shape and (self._shape.side, self._shape.side, self._shape.channels)

    def partial_fit(
        self, images: ImagesLike, labels: LabelsLike = None, *, epochs: int = 1
    ) -> Self:
        """Learn from the next images of the stream, in the order given.

        Args:
            images: A uint8 array (N, H, W) or (N, H, W, C), a tensor (N, C, H, W), either as
                floats in 0..1, or a list of Pillow images or paths.
            labels: One integer or string for each image. Methods that use none ignore it.
            epochs: The number of passes; the same as making this call that many times.
        """
        if not isinstance(epochs, Integral) or epochs < 1:
            raise InputError(f"epochs must be a whole number of at least 1, not {epochs!r}")
        self._raise_if_diverged()
        pictures = as_pictures(images)
        checked_labels = self._check_labels(labels, len(pictures))
        if not len(pictures):
            return self
        settings = self._settings
        shape = self._shape or working_shape(pictures, settings.image_size, settings.channels)
        shape = self._resizing_to(shape)
        block = self._as_block(to_working_size(pictures, shape), self._ranks)

        # Nothing is refused from here on.
        with self._training():
            if self._shape is None:
                self._start(shape)
            stream = replace(block, targets=self._encode_labels(checked_labels, len(block)))
            for _ in range(epochs):
                self._offer(stream)
        return self

    def flush(self) -> Self:
        """Learn from the images that are waiting for a full batch or held back as doubtful."""
        if self._shape is not None:
            with self._training():
                last, self._waiting = self._waiting, self._waiting[:0]
                if len(last):
                    self._process_block(last)
                self._flush_held()
        return self

    def save(self, path: PathLike) -> None:
        """Write everything needed to go on into one file, which appears whole or not at all."""
        self._save(path, unfinished=None)

    # What a method supplies

    @abstractmethod
    def _build(self, shape: ImageSpec) -> None:
        """Create the networks."""

    @abstractmethod
    def _step(self, batch: Block, rng: np.random.Generator) -> Tensor:
        """One update that reads nothing back from the device. Returns the loss per prediction."""

    @abstractmethod
    def _networks(self) -> Iterable[nn.Module]:
        """The modules that answer questions; their parameters are the model's size."""

    @abstractmethod
    def _method_state(self) -> State: ...

    @abstractmethod
    def _restore_method(self, state: State) -> None: ...

    def _as_block(self, images: Images, ranks: ProcessGroup = SINGLE_PROCESS) -> Block:
        """Images at the working size in the form that the method keeps, with no labels yet."""
        return Block(images, np.zeros(len(images), np.int64))

    def _process_block(self, block: Block) -> None:
        """Take the next block. A method that watches for change does so here."""
        self._learn([block])

    def _flush_held(self) -> None:
        """Learn from whatever `_process_block` has held back."""

    def _check_labels(self, labels: LabelsLike, count: int) -> Sequence[Label]:
        return ()

    def _encode_labels(self, labels: Sequence[Label], count: int) -> Indices:
        return np.zeros(count, np.int64)

    # The stream

    def _resizing_to(self, shape: ImageSpec) -> ImageSpec:
        """`shape`, with this model's way of bringing pictures to it."""
        sharp = getattr(self._settings, "sharp_enlarging", False)
        return replace(shape, enlarging=Image.Resampling.LANCZOS) if sharp else shape

    def _start(self, shape: ImageSpec) -> None:
        keep_freed_memory()
        least = FULL_BLOCK if self._device.type == "cpu" else _ACCELERATOR_BLOCK
        batch = self._settings.batch_size
        self._block_size = batch * (self._settings.check_every or math.ceil(least / batch))
        nothing = np.empty((0, shape.side, shape.side, shape.channels), np.uint8)
        self._waiting = self._as_block(nothing)
        self._build(shape)
        self._shape = shape

    def _offer(self, stream: Block) -> None:
        while len(stream):
            room = self._block_size - len(self._waiting)
            taken, stream = stream[:room], stream[room:]
            self._waiting = join([self._waiting, taken])
            self._n_seen += len(taken)
            if len(self._waiting) == self._block_size:
                block, self._waiting = self._waiting, self._waiting[:0]
                self._process_block(block)
                self._raise_if_diverged()

    def _learn(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            for batch in block.split(self._settings.batch_size):
                loss = self._step(batch, generator(self._settings.seed, "step", self._steps))
                self._worst_loss = torch.maximum(self._worst_loss, loss.detach())
                self._steps += 1

    @contextmanager
    def _training(self) -> Iterator[None]:
        """Train in the same way whatever mode the caller has put torch in."""
        with torch.inference_mode(False), torch.enable_grad(), self._no_autocast():
            yield
        self._raise_if_diverged()

    def _no_autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, enabled=False)

    def _raise_if_diverged(self) -> None:
        if not float(self._worst_loss) < _RUNAWAY_LOSS:
            raise DivergenceError(
                f"training diverged by image {self._n_seen:,}; start again, or from the last saved "
                f"model, with a learning_rate below {self._settings.learning_rate:g}"
            )

    def _finite(self, scores: Tensor) -> Tensor:
        """`scores` on the CPU. If any is not finite, the weights have blown up."""
        scores = scores.cpu()
        if not scores.isfinite().all():
            self._worst_loss = torch.full_like(self._worst_loss, math.nan)
            self._raise_if_diverged()
        return scores

    # Questions

    def _fitted_shape(self) -> ImageSpec:
        if self._shape is None:
            raise NotFittedError(f"this {type(self).__name__} has seen no image; call partial_fit")
        self._raise_if_diverged()
        return self._shape

    def _working(self, images: ImagesLike) -> Images:
        shape = self._fitted_shape()
        return to_working_size(as_pictures(images), shape)

    def _pixels(self, images: Images) -> Tensor:
        return to_unit(upload(images, self._device))

    def _in_chunks(self, function: Callable[[Any], Tensor], rows: Any) -> Tensor:
        """Apply `function` to a few rows at a time, without gradients, and join the results."""
        size = max(1, _PIXELS_PER_QUERY // self._waiting.images.shape[1] ** 2)
        if not len(rows):  # one blank row tells the shape of the answer
            return self._in_chunks(function, np.zeros((1, *rows.shape[1:]), rows.dtype))[:0]
        with torch.no_grad(), self._no_autocast():
            starts = range(0, len(rows), size)
            return torch.cat([function(rows[start : start + size]).cpu() for start in starts])

    def _in_shards(self, function: Callable[[Any], Tensor], rows: Any) -> Tensor:
        """`_in_chunks`, with the rows divided among the ranks. All of them must call it."""
        own = self._in_chunks(function, rows[self._ranks.shard(len(rows))])
        return self._ranks.join(own, len(rows))

    # The model file

    def _header(self) -> dict[str, Any]:
        networks = () if self._shape is None else self._networks()
        return {
            "method": self._METHOD,
            "classes": [],
            "n_seen": self._n_seen,
            "n_contexts": self.n_contexts_,
            "parameters": sum(value.numel() for net in networks for value in net.parameters()),
            "image_shape": self.image_shape_,
            "events": [asdict(event) for event in self._events],
            "settings": self.settings,
        }

    def _state(self) -> State:
        if self._shape is None:
            return {}
        return {
            "steps": self._steps,
            "block_size": self._block_size,
            "waiting": self._waiting.state(),
            **self._method_state(),
        }

    def _save(self, path: PathLike, unfinished: dict[str, Any] | None) -> None:
        if self._shape is not None:
            # The last update may have spoiled the weights before any loss could show it.
            tops = [p.detach().abs().max() for net in self._networks() for p in net.parameters()]
            self._finite(torch.stack(tops).square())
        self._raise_if_diverged()
        model_file.write(path, {**self._header(), "unfinished": unfinished}, self._state())

    def _restore(self, header: dict[str, Any], state: State) -> None:
        self._n_seen = header["n_seen"]
        self._events = [Event._from_json(fields) for fields in header["events"]]
        if header["image_shape"] is None:
            return
        with self._training():
            self._start(self._resizing_to(ImageSpec(*header["image_shape"][1:])))
            self._steps, self._block_size = state["steps"], state["block_size"]
            self._waiting = Block(**state["waiting"])
            self._restore_method(state)
