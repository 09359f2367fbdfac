"""The part of `describe()` that every learner with a context tracker has."""

from everlearn._core.block import State
from everlearn._monitor.contexts.tracker import ContextTracker


def stream_history(tracker: ContextTracker, unoffered: int) -> State:
    """`unoffered` images wait for a full block, and have not reached the tracker."""
    trace = tracker.timeline.trace()
    return {
        "contexts": [{"n_images": size} for size in tracker.census.counts.sum(1).tolist()],
        "current_context": tracker.current,
        "n_waiting": unoffered + sum(map(len, tracker.undecided)),
        "timeline": {name: values.tolist() for name, values in trace._asdict().items()},
    }
