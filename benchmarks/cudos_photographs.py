"""CUDOS on real photographs, with no labels: COIL-20 from pixels, and Office-Caltech on DINOv2."""

import argparse
import hashlib
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from common import record
from sklearn.decomposition import IncrementalPCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import everlearn
from everlearn._core.seeds import shuffled_rows
from everlearn._data.images import at_size
from everlearn._learner.internals import front_end_of
from everlearn._research.bench.encoder_exam import EncoderExam
from everlearn.datasets import Dataset

DOMAINS = ("caltech", "amazon", "webcam")
COIL_IMAGES = 32_000  # shown in each phase
PARTS_OFF = ("independence", "replay_weight", "reuse_weight", "disentangle_weight")
SWITCHES_OFF = ("spike_and_slab", "self_organising", "head_start", "turn_axes", "detect_contexts")
PLAIN_VAE = dict.fromkeys(PARTS_OFF, 0) | dict.fromkeys(SWITCHES_OFF, False)


def coil(path: Path, method: str, seed: int) -> dict[str, Any]:
    """Ten objects and then ten more. Every third pose is kept for scoring."""
    with np.load(path) as file:
        objects, poses = file["factors"].T
        images = at_size(file["images"], 32, 1)
    data = Dataset(images=images, factors=poses[:, None], factor_names=("pose",))
    kept, phases = poses % 3 == 0, [objects < 10, objects >= 10]
    model = everlearn.create(method, seed=seed, channels=1)
    exam = EncoderExam([data.select(phase & kept) for phase in phases], draws_figures=False)
    for phase in phases:
        shown = images[phase & ~kept]
        model.partial_fit(shown[shuffled_rows(len(shown), COIL_IMAGES, seed)]).flush()
        exam.evaluate(model)
        if method != "cudos" and hasattr(model, "end_task"):
            model.end_task()
    codes, scores = model.transform(images), exam.scores()
    probe = make_pipeline(StandardScaler(), SVC(C=10)).fit(codes[~kept], objects[~kept])
    return {
        "contexts": model.n_contexts_,
        "object_probe": probe.score(codes[kept], objects[kept]),
        **{name: scores[name] for name in ("old_loss_change", "reuse.pose", "active_dimensions")},
    }


def office(folder: Path, method: str, seed: int, order: list[str]) -> dict[str, Any]:
    """Three domains, and then more of the first. A quarter of each is kept for scoring."""
    by_content = {hashlib.sha256(f.read_bytes()).digest(): f for f in sorted(folder.glob("*/*/*"))}
    files = [file for file in by_content.values() if file.parts[-3] != "dslr"]
    files = np.random.default_rng(seed).permutation(np.array(files))
    labels, domains = (np.array([file.parts[k] for file in files]) for k in (-2, -3))
    kept = np.arange(len(files)) % 4 == 0
    members = {domain: np.char.startswith(domains, domain) for domain in order}
    opening, *others = (np.flatnonzero(rows & ~kept) for rows in members.values())
    first, last = np.array_split(opening, 2)
    stream = [first, *others, last]

    own = PLAIN_VAE if method == "vae" else {}
    model = everlearn.CUDOS(backbone="facebook/dinov2-small", seed=seed, **own)
    block, pca = front_end_of(model, files).read(files), IncrementalPCA(32)

    def learn(rows: np.ndarray) -> np.ndarray:
        """Returns every image's code."""
        if method == "pca":
            return pca.partial_fit(block.features[rows]).transform(block.features)
        model.partial_fit(block[rows])
        if method != "cudos":  # the VAE too, so that it takes as many steps on each domain
            model.end_task()
        return model.transform(block)

    def probe(codes: np.ndarray, rows: np.ndarray) -> Callable[[np.ndarray, np.ndarray], float]:
        used = codes[rows].std(0) > 0
        fitted = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
        fitted.fit(codes[rows][:, used], labels[rows])
        return lambda later, exam: fitted.score(later[exam][:, used], labels[exam])

    codes = [learn(rows) for rows in stream]
    frozen = probe(codes[0], first)
    return {
        "events": [event.kind for event in model.events_] if method in ("cudos", "told") else [],
        "dimensions": int((codes[-1].std(0) > 0).sum()),
        "probe": probe(codes[-1], ~kept)(codes[-1], kept),
        "probe on the full features": probe(block.features, ~kept)(block.features, kept),
        "frozen probe, after each phase": {
            domain: [frozen(each, rows & kept) for each in codes]
            for domain, rows in members.items()
        },
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["coil", "office"])
    parser.add_argument("data", type=Path, help="COIL-20 as an .npz, or Office-Caltech's folder")
    parser.add_argument(
        "--methods", nargs="+", default=["cudos"], help="for office: told, vae, pca"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[10])
    parser.add_argument("--first", nargs="+", choices=DOMAINS, default=DOMAINS, help="for office")
    given = parser.parse_args()
    for method, seed in product(given.methods, given.seeds):
        if given.experiment == "coil":
            figures = coil(given.data, method, seed)
            record("cudos_photographs", f"coil, {method}, seed {seed}", figures)
            continue
        for first in given.first:
            figures = office(given.data, method, seed, sorted(DOMAINS, key=first.__ne__))
            record("cudos_photographs", f"office from {first}, {method}, seed {seed}", figures)
