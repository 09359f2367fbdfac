"""One monitor on many cameras: delays, false alarms, accepted looks, and what 256 of them cost.

python -m benchmarks.cameras --data-dir DIR [SET ...]

The streams are features, of the default backbone or of patches. A camera never shows an image
twice, nor one of the reference, but different cameras draw from the same held-out images.
"""

import argparse
import copy
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import everlearn
from benchmarks.common import record
from everlearn._research.bench.monitoring.recipe import ImageSet
from everlearn._research.bench.monitoring.sets import FeatureSet

SETS = {  # each with the radius of its blur, or None for false alarms alone
    "grocery": (ImageSet(data="grocery/dataset/train.txt", column=2), 2),
    "office-caltech": (ImageSet(data="office-caltech", innermost=True), None),
    "neu": (ImageSet(data="neu"), None),
    "fashion-mnist": (ImageSet(data="fashion-mnist", most=3000), None),
    "neu-patches": (ImageSet(data="neu", backbone="patches"), 3),
    "fashion-mnist-patches": (ImageSet(data="fashion-mnist", most=3000, backbone="patches"), 0.5),
}
REFERENCE, BLURRED, LEAD, LONGEST, STREAMS = 1000, 250, 30, 100, 10


def in_turns(streams: list[np.ndarray]) -> tuple[np.ndarray, list[str]]:
    """One image of each camera at a time, for as long as it has any."""
    order = np.concatenate([np.arange(len(own)) for own in streams]).argsort(kind="stable")
    names = np.repeat(np.arange(len(streams)), [*map(len, streams)]).astype(str)
    return np.concatenate(streams)[order], names[order].tolist()


class Trial:
    """A reference drawn from the `sound` rows, and the others to make streams of."""

    def __init__(self, source: FeatureSet, sound: np.ndarray, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        reference, rest = np.split(self.rng.permutation(sound), [REFERENCE])
        self.monitor = everlearn.Monitor("vectors").fit(source.features[reference])
        self._rows, self._classes = source.features[rest], source.classes[rest]

    def steady(self, count: int, classes: int | None = None) -> np.ndarray:
        chosen = self.rng.permutation(np.unique(self._classes))[:classes]
        return self.rng.permutation(self._rows[np.isin(self._classes, chosen)])[:count]


def delays(trial: Trial, blurred: np.ndarray) -> tuple[float, float, bool]:
    """In the blurred camera's own images: alone; among 8; and whether only it was named."""
    own = np.concatenate([trial.steady(LEAD), trial.rng.permutation(blurred)[:LONGEST]])
    alone = copy.deepcopy(trial.monitor).update(own)
    rows, names = in_turns([*(trial.steady(len(own)) for _ in range(7)), own])
    monitor, events = copy.deepcopy(trial.monitor), []
    while not events and (done := monitor.n_seen_) < len(rows):
        events = monitor.update(rows[done : done + 8], names[done : done + 8])
    named = [event.camera for event in events] == ["7"]
    among = events[0].sample / 8 - LEAD if named else np.inf
    return alone[0].sample - LEAD if alone else np.inf, among, named


def after_accepting(trial: Trial, blurred: np.ndarray) -> tuple[int, bool]:
    """Blur is accepted 50 images after it began, and goes on, goes away and comes back.

    The alarms that this raises, and whether the same blur is then found on another camera.
    """
    monitor, (first, then, again) = trial.monitor, np.split(blurred, [50, 150])
    for event in monitor.update(trial.rng.permutation(first), "a"):
        monitor.accept(event)
    later = np.concatenate([trial.rng.permutation(then), trial.steady(150), again])
    return len(monitor.update(later, "a")), bool(monitor.update(again, "b"))


def false_alarms(trial: Trial, cameras: int, each: int, *, few_classes: bool) -> np.ndarray:
    """Images and alarms. A camera counts up to its first alarm, since it is silent after one."""
    streams = [trial.steady(each, 1 + k % 3 if few_classes else None) for k in range(cameras)]
    rows, names = in_turns(streams)
    firsts = {e.camera: e.sample for e in reversed(trial.monitor.update(rows, names))}
    counted = sum(k < firsts.get(name, len(rows)) for k, name in enumerate(names))
    return np.array([counted, len(firsts)])


def under_blur(source: FeatureSet, radius: float) -> dict[str, float]:
    spoiled, sound = np.split(np.random.default_rng(0).permutation(len(source)), [BLURRED])
    blurred = source.damaged(spoiled, radius, None)
    trials = [Trial(source, sound, seed) for seed in range(STREAMS)]
    alone, among, named = np.array([delays(trial, blurred) for trial in trials]).T
    repeated, found = np.array([after_accepting(trial, blurred) for trial in trials]).T
    return {
        "streams": STREAMS,
        "median_delay_alone": np.median(alone),
        "median_delay_among_8": np.median(among),
        "worst_ratio": np.max(among / alone),
        "named": int(named.sum()),
        "alarms_after_accepting": int(repeated.sum()),
        "found_on_another_camera": int(found.sum()),
    }


def measure(name: str, data_dir: Path | None) -> None:
    spec, radius = SETS[name]
    source = FeatureSet(spec, data_dir)
    figures, everything = under_blur(source, radius) if radius else {}, np.arange(len(source))
    for cameras, each, runs in ((8, 400, 3), (256, 50, 1)):
        for few in (False, True):
            trials = [Trial(source, everything, 100 + seed) for seed in range(runs)]
            counts = sum(false_alarms(trial, cameras, each, few_classes=few) for trial in trials)
            figures[f"images_and_alarms_{cameras}{'_few_classes' * few}"] = counts.tolist()
    record("cameras", name, figures)


def cost(data_dir: Path | None) -> None:
    """With every camera's window full. Only NumPy's and Python's own memory is traced."""
    source = FeatureSet(SETS["grocery"][0], data_dir)
    for cameras in (1, 8, 256):
        trial = Trial(source, np.arange(len(source)), 0)
        rows, names = in_turns([trial.steady(300 if k < 16 else 100) for k in range(cameras)])
        start = time.process_time()
        trial.monitor.update(rows[:2400], names[:2400])
        milliseconds = 1000 * (time.process_time() - start) / len(rows[:2400])
        trial.monitor.update(rows[2400:], names[2400:])
        with tempfile.TemporaryDirectory() as folder:
            trial.monitor.save(file := Path(folder) / "state")
            tracemalloc.start()
            monitor = everlearn.load(file)
            held = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            sizes = {"held_mb": held / 1e6, "file_mb": file.stat().st_size / 1e6}
        figures = {"images": monitor.n_seen_, "cpu_ms_an_image": milliseconds, **sizes}
        record("cameras", f"cost of {cameras}", figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("sets", nargs="*", default=[*SETS, "cost"], metavar="SET")
    arguments = parser.parse_args()
    for name in arguments.sets:
        if name == "cost":
            cost(arguments.data_dir)
        else:
            measure(name, arguments.data_dir)


if __name__ == "__main__":
    main()
