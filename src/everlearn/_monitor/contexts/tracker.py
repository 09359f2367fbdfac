"""Following a stream from context to context. `docs/change-detection.md` gives the reasons."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from pydantic import Field
from torch import Tensor

from everlearn._core.block import Block, Inputs, State, join
from everlearn._core.events import Event
from everlearn._core.settings import Settings
from everlearn._monitor.contexts.census import ClassCounts
from everlearn._monitor.contexts.profile import (
    SCORE,
    BlockMeasurement,
    ContextReference,
    TestResult,
)
from everlearn._monitor.contexts.timeline import Timeline

FULL_BLOCK = 64
"""The number of images that the tests are calibrated for."""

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


class ContextTracker:
    """A cumulative-sum test that holds doubtful blocks back until it knows whose they are."""

    def __init__(self, settings: TrackerSettings, channels: int, scorer: ContextScorer) -> None:
        self._settings = settings
        self._channels = channels
        self._scorer = scorer
        self.profiles = [self._new_profile()]
        self.current = 0
        self.held: list[Block] = []
        self.timeline = Timeline()
        self.census = ClassCounts()
        self._novelties: list[float] = []  # of the held blocks
        self._evidence = 0.0
        self._examined = 0
        self._last_normal: Block | None = None

    def review(self, block: Block) -> Decision:
        reading = self._receive(block)
        novelty = _novelty(block, reading)
        if len(self.held) > 1 and novelty > _LEAP * max(self._novelties):
            # The earlier doubt was another matter, and its images are not of the coming context.
            cleared = self._release()
            self.held, self._novelties, self._evidence = [join([block])], [novelty], _weight(block)
            return cleared
        # The cap keeps a short burst, however strange, from counting as a change.
        gain = _weight(block) * min((novelty - 1) / 2, 1)
        self._evidence = max(0.0, self._evidence + gain)
        if not self._evidence and not self.held:
            return self._accept(block, reading)
        self.held.append(join([block]))
        self._novelties.append(novelty)
        if not self._evidence:
            return self._release()
        patience = self._settings.patience
        if self._evidence >= patience or len(self.held) >= _LONGEST_HOLD * patience:
            return self._decide()
        return Decision()

    def accept(self, block: Block) -> Decision:
        """Take `block` as part of the current context without question."""
        return self._accept(block, self._receive(block))

    def begin_task(self, block: Block) -> Decision:
        """The caller says that `block` is not of the current context."""
        self.held = [block]
        return self._leave(block, self._receive(block), told=True)

    def settle(self) -> Decision:
        """Decide about the held blocks on the evidence so far."""
        return self._decide() if self._evidence >= 1 else self._release()

    def forget_images(self, copied: Sequence[tuple[int, int]]) -> None:
        """Once settled, keep nothing of any one image.

        `copied` lists the contexts and targets that have seen only copies of a single image.
        """
        if (usual := self._usual_scores()) is not None:
            # No weight moves before the next block is accepted, so these scores stay true.
            self.profiles[self.current].pin_scores(usual)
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

    def _decide(self) -> Decision:
        held = join(self.held)
        # The first ones may be mixed, and so may any that is far milder than the latest.
        pure, least = 0, self._novelties[-1] / 2 if self._novelties[-1] > _LEAP else -math.inf
        for block, novelty in zip(self.held, self._novelties, strict=True):
            pure = pure + len(block) if novelty >= least else 0
        recent = held[-max(FULL_BLOCK, min(pure, 2 * len(held) // 3)) :]
        reading = self._examine(recent)
        return self._leave(recent, reading, told=False) if _alarms(reading) else self._release()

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

    def _leave(self, recent: Block, reading: BlockMeasurement, *, told: bool) -> Decision:
        alarms = _alarms(reading)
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
        for part in recent.split(FULL_BLOCK):
            profile.absorb(self._read(part, self.current, use_scores=False))
        for block in self.held:
            self.census.add(self.current, block.targets)

        names = [self._scorer.score_name if f.test == SCORE else f.test for f in alarms]
        leading = (*alarms, *reading.findings)[0]
        event = Event(
            kind=kind,
            sample=self._examined,
            start=self._examined - sum(map(len, self.held)),
            context=self.current,
            causes=(*names, "end_task") if told else (*names,),
            score=leading.statistic,
            threshold=leading.threshold,
        )
        self._last_normal = join([recent[-FULL_BLOCK:]])
        return Decision(self._take_held(), event)

    def _find_earlier(self, block: Block, use_scores: bool) -> int | None:
        candidates = [context for context in range(len(self.profiles)) if context != self.current]
        if not candidates:
            return None
        readings = [self._read(block, context, use_scores) for context in candidates]
        choice = self._scorer.choose([max(f.ratio for f in r.findings) for r in readings])
        return None if choice is None else candidates[choice]

    def _release(self) -> Decision:
        for block in self.held:
            self._accept(block, self._examine(block))
        return Decision(self._take_held())

    def _accept(self, block: Block, reading: BlockMeasurement) -> Decision:
        self.profiles[self.current].absorb(reading)
        self.census.add(self.current, block.targets)
        self._last_normal = join([block[-FULL_BLOCK:]])
        return Decision([block])

    def _take_held(self) -> list[Block]:
        blocks, self.held, self._novelties, self._evidence = self.held, [], [], 0.0
        return blocks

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
            "held": [block.state() for block in self.held],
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
        self.held = [Block(**saved) for saved in state["held"]]
        self._novelties, self._examined = list(state["novelties"]), state["examined"]
        self._last_normal = Block(**state["last_normal"]) if state["last_normal"] else None
        self.timeline.restore(state["timeline"])
        self.census.restore(state["census"])


def _weight(block: Block) -> float:
    return min(len(block) / FULL_BLOCK, 1)


def _novelty(block: Block, reading: BlockMeasurement) -> float:
    """The strongest test over its threshold, less for a short block. Above 1 is evidence."""
    ratio = max((finding.ratio for finding in reading.findings if finding.settled), default=0)
    return ratio * _weight(block)


def _alarms(reading: BlockMeasurement) -> list[TestResult]:
    return [finding for finding in reading.findings if finding.settled and finding.ratio > 1]
