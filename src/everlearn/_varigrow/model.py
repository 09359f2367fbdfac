"""VariGrow as its users see it. One of two learners stands behind it, as its settings decide."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from everlearn._classifier.classifier import LessonClassifier
from everlearn._classifier.correctable import Correctable
from everlearn._classifier.history import Change, Lesson
from everlearn._classifier.settings import VariGrowSettings
from everlearn._classifier.suspects import Suspect
from everlearn._core.events import Event
from everlearn._core.files import PathLike
from everlearn._core.progress import Callback
from everlearn._core.settings import BY_PRESET
from everlearn._data.images import ImagesLike
from everlearn._data.labels import Label, LabelsLike
from everlearn._learner.classifier import Classifier
from everlearn._learner.predictor import Predictor
from everlearn._varigrow.choice import Undecided, keeping_lessons, new_learner

if TYPE_CHECKING:
    from everlearn._monitor.monitor import Monitor


class VariGrow:
    """Classifies a changing stream, and grows for what is new. Any thread may call any member.

    Args:
        backbone: A pretrained model's name or folder, `"patches"`, `"vectors"`, or `"small"`, a
            network on pixels. By default `facebook/dinov2-small` for photographs, else
            `"patches"`.
        replay: `"stored"`, or `"generative"` to keep no images.
        memory_size: The most images in the model file. 2,000 by default.
        seed: Fixes all randomness. 0 by default.
        preset: `"paper"` has the source's networks and sizes, which need a GPU.
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`.
        image_size: The side of the working size. By default from the backbone and the images.
        max_contexts: Growth stops here. 20 by default.
        **settings: The rest, which `docs/settings.md` lists.
    """

    _SETTINGS = VariGrowSettings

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
        given = {"max_contexts": max_contexts, **own, **common, **settings}
        self._first = new_learner({k: v for k, v in given.items() if v is not BY_PRESET})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({repr(self._learner).partition('(')[2]}"

    @property
    def _learner(self) -> Correctable:
        first = self._first
        return first.chosen or first if isinstance(first, Undecided) else first

    # What every learner has

    @property
    def method(self) -> str:
        """The name that `everlearn.create` knows it by."""
        return self._learner.method

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of every setting, with the preset filled in."""
        return self._learner.settings

    @property
    def n_seen_(self) -> int:
        """Images offered so far. An image counts once in each epoch."""
        return self._learner.n_seen_

    @property
    def n_contexts_(self) -> int:
        """Contexts found so far: 0 before the first image, then at least 1."""
        return self._learner.n_contexts_

    @property
    def events_(self) -> list[Event]:
        """The changes noticed so far, oldest first."""
        return self._learner.events_

    @property
    def image_shape_(self) -> tuple[int, int, int] | None:
        """The working size (H, W, C), once the first call has fixed it. Vectors have none."""
        return self._learner.image_shape_

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, sorted."""
        return self._learner.classes_

    def describe(self, pictures: int = 0) -> dict[str, Any]:
        """What it knows, as plain data, with so many `pictures` of each class in each context."""
        return self._learner.describe(pictures)

    def partial_fit(
        self,
        images: ImagesLike,
        labels: LabelsLike = None,
        *,
        epochs: int = 1,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> Self:
        """Learn from the next images of the stream. The arguments are as for `CUDOS`."""
        learner = self._learner
        learner.partial_fit(images, labels, epochs=epochs, callback=callback, progress=progress)
        return self

    def flush(self, *, callback: Callback | None = None) -> Self:
        """Learn in full from the images that wait for a block, or are held back as doubtful."""
        self._learner.flush(callback=callback)
        return self

    def save(self, path: PathLike) -> None:
        """Write the model file, and its lessons beside it. Each appears whole or not at all."""
        self._learner.save(path)

    # Answering

    def predictor(self) -> Predictor:
        """A snapshot that answers as the model does now, however much it learns afterwards."""
        return self._learner.predictor()

    def predict(self, images: ImagesLike) -> NDArray[Any]:
        """The most probable label of each image."""
        return self.predictor().predict(images)

    def predict_proba(self, images: ImagesLike) -> NDArray[np.float32]:
        """(N, classes) probabilities, with columns in the order of `classes_`."""
        return self.predictor().predict_proba(images)

    def novelty(self, images: ImagesLike) -> NDArray[np.float32]:
        """One number for each image; higher is less familiar."""
        return self.predictor().novelty(images)

    def novelty_map(self, images: ImagesLike) -> NDArray[np.float32]:
        """(N, rows, columns) over each whole, upright image. Known images seldom pass 1."""
        return self.predictor().novelty_map(images)

    def is_unknown(self, images: ImagesLike, rate: float = 0.05) -> NDArray[np.bool_]:
        """Whether each image is of no known class. About `rate` of known ones are flagged too."""
        return self.predictor().is_unknown(images, rate)

    def quality(self) -> dict[str, Any]:
        """How well it answers lessons that were held out, each with its near copies.

        Returns:
            `accuracy` and its 95% `interval`; `n_images` held out, of which `n_different`; and
            `classes`, which has for each label its `n_images`, `precision`, `recall`, and the
            `confusions`: how many of its images were taken for each other label.
        """
        return self.predictor().quality()

    def energies(self, images: ImagesLike, *, calibrated: bool = False) -> NDArray[np.float32]:
        """(N, contexts): each context's free energy, which is low for images that it knows.

        Args:
            images: Anything that `predict` takes.
            calibrated: Measure each image against all that is usual in each context, so that
                the columns can be compared. On fixed features they always can.
        """
        return self._learner.energies(images, calibrated=calibrated)

    def monitor(self, *, false_alarm_every: int = 10_000) -> "Monitor":
        """A `Monitor` for which normal is what this model has learned. It never changes the model.

        The reference is the taught images, of which there must be 50. A model that stores none
        has no reference to give, so its monitor takes the first 300 arrivals as one.
        """
        return self._learner.monitor(false_alarm_every)

    # Correcting

    def rename(self, old: Label, new: Label) -> Self:
        """Call a class something else. Onto a label that exists, this merges the two."""
        return self.merge([old], into=new)

    def merge(self, labels: Iterable[Label], into: Label) -> Self:
        """Make one class of several. `into` may be one of them, another class, or a new label."""
        self._learner.merge(labels, into)
        return self

    def forget(self, label: Label) -> Self:
        """Remove a class. The model file keeps no picture, feature row or name of its images."""
        self._learner.forget(label)
        return self

    def unlearn(self, images: ImagesLike, labels: LabelsLike = None) -> Self:
        """Take back what `partial_fit(images, labels)` taught, however many times it was called.

        An image that does not have that label is passed over. A class that is left with no image
        is forgotten.
        """
        self._learner.unlearn(images, labels)
        return self

    def suspects(self) -> list[Suspect]:
        """The taught images whose labels look wrong, likeliest first."""
        return self._learner.suspects()

    # Lessons, which a model keeps on a pretrained backbone, `"patches"` or `"vectors"`

    def lessons(self) -> list[Lesson]:
        """One record for each image that it holds, in the order taught."""
        return self._with_lessons().lessons()

    def history(self) -> list[Change]:
        """One record for each change that stands, oldest first."""
        return self._with_lessons().history()

    def undo(self) -> Self:
        """Take back the last change that stands. The answers are exactly those from before it."""
        self._with_lessons().undo()
        return self

    def redo(self) -> Self:
        """Make again the change that was undone last, unless another has been made since."""
        self._with_lessons().redo()
        return self

    def drop_undo(self) -> Self:
        """Erase the history, with all that was forgotten or unlearned. `save` erases it on disk."""
        self._with_lessons().drop_undo()
        return self

    def rebuild(self, **settings: Any) -> Self:
        """Learn the stored pictures again with other settings, such as `backbone` or `speed`."""
        changes = {name: value for name, value in settings.items() if value is not None}
        self._with_lessons().rebuild(changes, lambda count: None)
        return self

    def _with_lessons(self) -> LessonClassifier:
        return keeping_lessons(self._learner)


Classifier.register(VariGrow)
