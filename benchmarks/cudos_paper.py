"""What parts the paper's objective from its published figures: Table 1, near the paper's setting.

The `paper` preset learns red floors once, and then the other floors under each form of Eq. 8.
Each model is scored by Everlearn's rule for past dimensions, and by that of the authors' code.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from common import record

import everlearn
from everlearn._core.seeds import shuffled_rows
from everlearn._research.metrics import factors, probes
from everlearn._research.metrics.posterior import posterior_information
from everlearn._research.metrics.reconstruction import reconstruction_loss, relative_change
from everlearn._research.streams.phases import PhaseData, load_phase
from everlearn._training.nn.spike_slab import PRIOR_SPIKE

FLOORS = ([0], [*range(1, 10)])
FORMS = {
    "printed": {"reuse_weight": 1.0, "node_weight": 0.0},
    "released": {"reuse_weight": 0.0, "node_weight": 1.0},
    "released, ten times": {"reuse_weight": 0.0, "node_weight": 10.0},
    "released, spikes from 0.2": {"reuse_weight": 0.0, "node_weight": 1.0, "spike_warmup": 0},
}
STEPS_BETWEEN_SAVES = 250
FLOOR, SCALE, ORIENTATION = 0, 3, 5


def train(model: Any, phase: PhaseData, begun: int, steps: int, path: Path) -> None:
    """Go on to `steps` steps after step `begun`, from wherever `model` stands."""
    batch, images = model.settings["batch_size"], np.asarray(phase.train.images)
    rows = shuffled_rows(len(images), steps * batch, model.settings["seed"])
    while len(rest := rows[model.n_seen_ - begun * batch :]):
        model.partial_fit(images[rest[: STEPS_BETWEEN_SAVES * batch]]).save(path)


def posterior(model: Any, phase: PhaseData) -> tuple[np.ndarray, np.ndarray]:
    """Of every dimension, as the authors take it: `posterior` hides those that no context uses."""
    networks = model._model.networks
    means, log_variances = (
        model._in_chunks(lambda c, k=k: networks.encode(model._values(c))[k], phase.exam.images)
        for k in (0, 1)
    )
    return means.numpy(), (log_variances / 2).exp().numpy()


def scores(before: Any, after: Any, old: PhaseData, new: PhaseData) -> dict[str, Any]:
    old_codes, (codes, deviations) = posterior(before, old)[0], posterior(after, new)
    shares = posterior_information(codes, deviations, new.exam.factors)
    spikes = np.array(before.describe()["contexts"][0]["spikes"])
    ours, theirs = before.active_dims_[0], np.flatnonzero((old_codes.std(0) >= 1) & (spikes > 0.5))
    losses = (
        reconstruction_loss(old.exam.images, m.reconstruct(old.exam.images))
        for m in (before, after)
    )

    def reuse(k: int) -> float:
        truths = (np.asarray(phase.exam.factors)[:, k] for phase in (old, new))
        return probes.reuse_r2(old_codes, next(truths), codes, next(truths), ours)

    return {
        "past dimensions": len(ours),
        "past dimensions, authors' rule": len(theirs),
        "new dimensions": len(set(after.active_dims_[-1]) - set(ours)),
        "leak": factors.leak(shares, ours, FLOOR),
        "leak, authors' rule": factors.leak(shares, theirs, FLOOR),
        "mig": factors.mig_from(shares, new.exam.factors),
        "new factor, best share": factors.factor_learned(shares, FLOOR),
        "reuse of scale": reuse(SCALE),
        "reuse of orientation": reuse(ORIENTATION),
        "change of old loss": relative_change(*losses),
    }


def main(folder: Path, seed: int, width: float, steps: list[int], forms: list[str]) -> None:
    old, new = (
        load_phase("shapes", {"floor_hue": floors, "wall_hue": [0]}, 64, None, 43_200)
        for floors in FLOORS
    )
    name = f"width {width}, seed {seed}"
    first = folder / f"{name}, {steps[0]} steps.safetensors"
    told = {"detect_contexts": False, "snapshot_every": 10**9}
    fresh = everlearn.CUDOS(preset="paper", seed=seed, width=width, **told)
    before = everlearn.load(first) if first.exists() else fresh
    train(before, old, 0, steps[0], first)
    for form in forms:
        second = first.with_stem(f"{first.stem}, {form}")
        after = everlearn.load(second) if second.exists() else everlearn.load(first).end_task()
        after._settings = after._settings.model_copy(update=FORMS[form])
        if not after.settings["spike_warmup"] and after.n_contexts_ == 1:
            train(after, new, steps[0], 1, second)  # which opens the context
            after._model.spike_logits[1].detach().fill_(PRIOR_SPIKE).logit_()
        train(after, new, *steps, second)
        row = f"{name}, {steps[0]} + {steps[1]} steps, {form}"
        record("cudos_paper", row, scores(before, after, old, new))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for models, so that a stopped run goes on")
    parser.add_argument("--seed", type=int, default=10)
    parser.add_argument("--width", type=float, default=1.0)
    parser.add_argument("--steps", type=int, nargs=2, default=[3750, 10_125], help="of each phase")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=[*FORMS])
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    main(**vars(given))
