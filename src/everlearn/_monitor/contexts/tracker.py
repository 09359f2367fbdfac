"""Following a stream from context to context. `docs/change-detection.md` gives the reasons."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal, NamedTuple

from pydantic import Field
from torch import Tensor

from everlearn._core.block import Block, Inputs, State, join
from everlearn._core.events import Event
from everlearn._core.settings import Settings
from everlearn._monitor.contexts.backlog import PART, Backlog, Selection, without
from everlearn._monitor.contexts.census import ClassCounts
from everlearn._monitor.contexts.profile import (
    SCORE,
    BlockMeasurement,
    ContextReference,
    TestResult,
)
from everlearn._monitor.contexts.timeline import Timeline

_LONGEST_HOLD = 4  # times the patience
_LEAP = 8  # times a novelty or a threshold


class TrackerSettings(Settings):
    max_contexts: int = Field(default=20, ge=1)
    tolerance: float = Field(default=1.0, gt=0)
    patience: int = Field(default=3, ge=1, le=1000)
    evidence: Literal["all", "images", "score"] = "all"


@dataclass(frozen=True)
class ContextScorer:
    """A learner's part in the decisions."""

    score_name: str
    score: Callable[[Inputs, int], Tensor]
    """One number for each image under a context, on the CPU; higher is less familiar."""
    choose: Callable[[Sequence[float]], int | None]
    """Which candidate to go back to, if any, given mismatches that are 1 at the threshold."""
    two_sided: bool
    """Whether falling scores are evidence too."""
    scores_keep: bool
    """Whether a context's scores stay as they were while other contexts are learned."""


class Decision(NamedTuple):
    """Act on the event first, then learn from the blocks."""

    blocks: Sequence[Block] = ()
    event: Event | None = None
    left: int = 0
    """The context that was current before the event."""


class ContextTracker:
    """A cumulative-sum test that holds doubtful images back until it knows whose they are.

    Act on each decision before taking the next: the tests score images with the learner's weights.
    """

    def __init__(
        self, settings: TrackerSettings, channels: int, scorer: ContextScorer, detect: bool = True
    ) -> None:
        self._settings = settings
        self._channels = channels
        self._scorer = scorer
        self._detect = detect
        self.profiles = [self._new_profile()]
        self.current = 0
        self.task_ended = False
        """The caller says that the next image is not of the current context."""
        self.timeline = Timeline()
        self.census = ClassCounts()
        self._backlog = Backlog(settings.batch_size)
        self._novelties: list[float] = []  # of the doubtful parts
        self._evidence = 0.0
        self._examined = 0
        self._last_normal: Block | None = None

    @property
    def held(self) -> list[Block]:
        """The images that have come in and have not been handed back yet."""
        return self._backlog.blocks

    @property
    def undecided(self) -> list[Block]:
        """Those of the `held` images that are in no context yet."""
        return [*self._backlog.doubtful, *self._backlog.unexamined]

    def review(self, block: Block) -> Iterator[Decision]:
        self._backlog.unexamined.append(block)
        for part in self._backlog.parts(short_too=False):
            yield from self._review(part)
            yield from self._hand_back(short_too=False)

    def settle(self) -> Iterator[Decision]:
        """Decide about the held images on the evidence so far, and hand all of them back."""
        for part in self._backlog.parts(short_too=True):
            yield from self._review(part)
        yield from self._hand_back(short_too=True)
        if self._evidence >= 1:
            yield from self._decide()
        self._release()
        yield from self._hand_back(short_too=True)

    def purge(self, drop: Selection) -> None:
        """Remove every image that `drop` marks. Means over many images stay as they are."""
        backlog = self._backlog
        kept = [not drop(part).all() for part in backlog.doubtful]
        self._novelties = list(compress(self._novelties, kept))
        self._evidence = min(self._evidence, len(self._novelties))
        self._examined += sum(int(drop(block).sum()) for block in backlog.unexamined)
        backlog.cleared = without(backlog.cleared, drop)
        backlog.doubtful = without(backlog.doubtful, drop)
        backlog.unexamined = without(backlog.unexamined, drop)
        if self._last_normal and drop(self._last_normal).any():
            # The few images that might be left could not stand for the level of the scores.
            self.profiles[self.current].pin_scores(self._usual_scores())
            self._last_normal = None

    def forget_class(self, target: int) -> None:
        """Remove the class's images, means and counts. The other classes keep their numbers."""
        self.purge(lambda block: block.targets == target)
        self.census.forget(target)
        if self._settings.evidence == "all":  # otherwise the references know no classes
            for profile in self.profiles:
                profile.forget_class(target)

    def _review(self, part: Block) -> Iterator[Decision]:
        reading, doubtful = self._receive(part), self._backlog.doubtful
        novelty = _novelty(part, reading)
        if self.task_ended:
            self.task_ended = False
            doubtful.append(part)
            yield from self._leave(part, reading, told=True)
            return
        if len(doubtful) > 1 and novelty > _LEAP * max(self._novelties):
            # The earlier doubt was another matter, and its images are not of the coming context.
            self._release()
            self._hold(part, novelty, _weight(part))
            return
        # The cap keeps a short burst, however strange, from counting as a change.
        evidence = max(0.0, self._evidence + _weight(part) * min((novelty - 1) / 2, 1))
        if not self._detect or not (evidence or doubtful):
            self._accept(part, reading)
            return
        self._hold(part, novelty, evidence)
        patience = self._settings.patience
        if not evidence:
            self._release()
        elif evidence >= patience or len(doubtful) >= _LONGEST_HOLD * patience:
            yield from self._decide()

    def _hold(self, part: Block, novelty: float, evidence: float) -> None:
        self._backlog.doubtful.append(part)
        self._novelties.append(novelty)
        self._evidence = evidence

    def _hand_back(self, *, short_too: bool) -> Iterator[Decision]:
        if blocks := self._backlog.batches(short_too=short_too):
            yield Decision(blocks)

    def forget_images(self, copied: Sequence[tuple[int, int]]) -> None:
        """Once settled, keep nothing of any one image.

        `copied` lists the contexts and targets that have seen only copies of a single image.
        """
        # No weight moves before the next part is accepted, so these scores stay true.
        self.profiles[self.current].pin_scores(self._usual_scores())
        self._last_normal = None
        by_class = self._settings.evidence == "all"
        for context, profile in enumerate(self.profiles):
            profile.forget_lone([target for own, target in copied if own == context and by_class])

    def _usual_scores(self) -> Tensor | None:
        """The last normal block's, under the present weights."""
        if not self._last_normal:
            return None
        return self._scorer.score(self._last_normal.inputs, self.current)

    def _receive(self, block: Block) -> BlockMeasurement:
        reading = self._examine(block)
        self._examined += len(block)
        self.timeline.add(len(block), _novelty(block, reading))
        return reading

    def _decide(self) -> Iterator[Decision]:
        held = join(self._backlog.doubtful)
        # The first ones may be mixed, and so may any that is far milder than the latest.
        pure, least = 0, self._novelties[-1] / 2 if self._novelties[-1] > _LEAP else -math.inf
        for block, novelty in zip(self._backlog.doubtful, self._novelties, strict=True):
            pure = pure + len(block) if novelty >= least else 0
        recent = held[-max(PART, min(pure, 2 * len(held) // 3)) :]
        reading = self._examine(recent)
        if _alarms(reading):
            yield from self._leave(recent, reading, told=False)
        else:
            self._release()

    def _examine(self, block: Block) -> BlockMeasurement:
        """Read `block` against the current context, discounting scores that learning has moved.

        A jolt to the weights moves the scores of the last normal block along with the new ones.
        """
        reading = self._read(block, self.current)
        if self._last_normal and any(f.test == SCORE and f.ratio > 1 for f in reading.findings):
            usual = self._scorer.score(self._last_normal.inputs, self.current)
            if not self.profiles[self.current].scores_differ(reading, usual):
                return replace(
                    reading, findings=(*(f for f in reading.findings if f.test != SCORE),)
                )
        return reading

    def _leave(self, recent: Block, reading: BlockMeasurement, *, told: bool) -> Iterator[Decision]:
        yield from self._hand_back(short_too=True)
        alarms, left, held = _alarms(reading), self.current, self._take_doubtful()
        # The level trails a learning model; fix it where the model stops.
        self.profiles[self.current].restart_scores(self._usual_scores())
        only_scores_tell = [finding.test for finding in alarms] == [SCORE]
        earlier = self._find_earlier(recent, self._scorer.scores_keep or only_scores_tell)
        if earlier is not None:
            kind, self.current = "return", earlier
        elif len(self.profiles) < self._settings.max_contexts:
            kind, self.current = "new_context", len(self.profiles)
            self.profiles.append(self._new_profile())
        else:
            kind, self.profiles[self.current] = "max_contexts", self._new_profile()
        profile = self.profiles[self.current]
        for part in recent.split(PART):
            profile.absorb(self._read(part, self.current, use_scores=False))
        for block in held:
            self.census.add(self.current, block.targets)

        names = [self._scorer.score_name if f.test == SCORE else f.test for f in alarms]
        leading = (*alarms, *reading.findings)[0]
        event = Event(
            kind=kind,
            sample=self._examined,
            start=self._examined - sum(map(len, held)),
            context=self.current,
            causes=(*names, "end_task") if told else (*names,),
            score=leading.statistic,
            threshold=leading.threshold,
        )
        self._last_normal = join([recent[-PART:]])
        self._backlog.cleared += held
        yield Decision(event=event, left=left)

    def _find_earlier(self, block: Block, use_scores: bool) -> int | None:
        candidates = [context for context in range(len(self.profiles)) if context != self.current]
        if not candidates:
            return None
        readings = [self._read(block, context, use_scores) for context in candidates]
        choice = self._scorer.choose([max(f.ratio for f in r.findings) for r in readings])
        return None if choice is None else candidates[choice]

    def _release(self) -> None:
        for part in self._take_doubtful():
            self._accept(part, self._examine(part))

    def _accept(self, part: Block, reading: BlockMeasurement) -> None:
        self.profiles[self.current].absorb(reading)
        self.census.add(self.current, part.targets)
        self._last_normal = part[-PART:]
        self._backlog.cleared.append(part)

    def _take_doubtful(self) -> list[Block]:
        parts, self._backlog.doubtful = self._backlog.doubtful, []
        self._novelties, self._evidence = [], 0.0
        return parts

    def _read(self, block: Block, context: int, use_scores: bool = True) -> BlockMeasurement:
        scores = self._scorer.score(block.inputs, context) if use_scores else None
        if self._settings.evidence != "all":
            block = replace(block, targets=block.targets * 0)
        reading = self.profiles[context].read(block, scores)
        if self._settings.evidence != "score":
            return reading
        mute = (f if f.test == SCORE else f._replace(settled=False) for f in reading.findings)
        return replace(reading, findings=(*mute,))

    def _new_profile(self) -> ContextReference:
        return ContextReference(self._channels, self._settings.tolerance, self._scorer.two_sided)

    def state(self) -> State:
        return {
            "profiles": [profile.state() for profile in self.profiles],
            "current": self.current,
            **self._backlog.state(),
            "novelties": self._novelties,
            "evidence": self._evidence,
            "examined": self._examined,
            "last_normal": self._last_normal.state() if self._last_normal else None,
            "timeline": self.timeline.state(),
            "census": self.census.state(),
        }

    def restore(self, state: State) -> None:
        self.profiles = [self._new_profile() for _ in state["profiles"]]
        for profile, saved in zip(self.profiles, state["profiles"], strict=True):
            profile.restore(saved)
        self.current, self._evidence = state["current"], state["evidence"]
        self._backlog.restore(state)
        self._novelties, self._examined = list(state["novelties"]), state["examined"]
        self._last_normal = Block.from_state(state["last_normal"]) if state["last_normal"] else None
        self.timeline.restore(state["timeline"])
        self.census.restore(state["census"])


def _weight(block: Block) -> float:
    return min(len(block) / PART, 1)


def _novelty(block: Block, reading: BlockMeasurement) -> float:
    """The strongest test over its threshold, less for a short block. Above 1 is evidence."""
    ratio = max((finding.ratio for finding in reading.findings if finding.settled), default=0)
    return ratio * _weight(block)


def _alarms(reading: BlockMeasurement) -> list[TestResult]:
    return [finding for finding in reading.findings if finding.settled and finding.ratio > 1]
