"""CUDOS watches frames with no labels, and notices when the walls change colour."""

import numpy as np

import everlearn
from everlearn.datasets import ROOM_FACTORS, render_rooms

rng = np.random.default_rng(0)
model = everlearn.CUDOS(width=0.25)
for wall_hue in (0, 0, 5, 5):
    scenes = rng.integers(list(ROOM_FACTORS.values()), size=(1000, len(ROOM_FACTORS)))
    scenes[:, 1] = wall_hue
    model.partial_fit(render_rooms(scenes, size=16))
    print(f"after {model.n_seen_} frames: {model.n_contexts_} context(s)")

for event in model.events_:
    print(f"{event.kind} near frame {event.start}")
print("a picture from the first context:", model.sample(1, context=0).shape)
