"""Made-up features: classes are overlapping clouds, each with a shape of its own."""

import numpy as np

import everlearn

WIDTH = 48
KNOWN = range(8)
_rng = np.random.default_rng(0)
_CENTRES = _rng.normal(size=(12, WIDTH))
_SHAPES = _rng.normal(size=(12, 4, WIDTH)) / 3
HAZE = _rng.normal(size=WIDTH) / 3


def draw(labels, seed):
    rng = np.random.default_rng([seed, 1])
    own = np.einsum("nk,nkd->nd", rng.normal(size=(len(labels), 4)), _SHAPES[labels])
    return (_CENTRES[labels] + own + 0.7 * rng.normal(size=own.shape)).astype(np.float32)


def labelled(count, seed, classes=KNOWN, shares=None):
    labels = np.random.default_rng(seed).choice(classes, count, p=shares)
    return draw(labels, seed), labels


def steady(count, seed, classes=KNOWN):
    return labelled(count, seed, classes)[0]


def with_new(count, seed, new=(8,), share=0.3):
    shares = [(1 - share) / len(KNOWN)] * len(KNOWN) + [share / len(new)] * len(new)
    return labelled(count, seed, [*KNOWN, *new], shares)


def clips(stills, seed):
    rng = np.random.default_rng(seed)
    frames = np.repeat(stills, rng.integers(5, 31, len(stills)), axis=0)
    return frames + 0.1 * rng.normal(size=frames.shape).astype(np.float32)


def bursts(count, seed):
    rng = np.random.default_rng(seed)
    return draw(np.repeat(rng.choice(KNOWN, count), rng.integers(10, 51, count))[:count], seed)


def fitted(size=600, seed=0, **settings):
    rows, labels = labelled(size, 1000 + seed)
    return everlearn.Monitor("vectors", **settings).fit(rows, [f"class {k}" for k in labels])


def causes(events):
    return [event.causes[0] for event in events]
