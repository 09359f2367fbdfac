"""Learners such as a user might bring to a bench. They leave their traces in the working folder."""

import os
import signal
from pathlib import Path

import numpy as np


class LastLabel:
    """Always answers with the last label that it was given."""

    def __init__(self, seed, offset=0):
        self.seed, self.offset = seed, offset
        with Path("created.txt").open("a") as file:
            print(seed, file=file)

    def partial_fit(self, images, labels):
        self.label = labels[-1] + self.offset

    def predict(self, images):
        return np.full(len(images), self.label)


class Told(LastLabel):
    def end_task(self):
        with Path("ended.txt").open("a") as file:
            print(self.label, file=file)


class Fragile(LastLabel):
    def partial_fit(self, images, labels):
        if self.seed == 0 and not Path("mended").exists():
            raise RuntimeError("<b>broken</b>")
        super().partial_fit(images, labels)


class Fatal(LastLabel):
    def partial_fit(self, images, labels):
        if self.seed == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        super().partial_fit(images, labels)


class KillsItsFirstWorker(LastLabel):
    def partial_fit(self, images, labels):
        if Path("armed").exists():
            Path("armed").rename("fired")
            os.kill(os.getpid(), signal.SIGKILL)
        super().partial_fit(images, labels)


class Oracle:
    """Reads the factors off the first pixels, where the test has written them."""

    def __init__(self, mixes=False):
        self.mixes = mixes

    def partial_fit(self, images):
        pass

    def transform(self, images):
        old, new = images[:, 0, :2, 0].T.astype(float)
        return np.column_stack([old + 10 * new, 0 * new] if self.mixes else [old, new])
