"""New kinds of image: clusters of arrivals that have few reference images among them."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.special import bdtrc

from everlearn._core.block import Images, Indices
from everlearn._data.labels import Label
from everlearn._monitor.explanation import NEW, UNRELATED, newness
from everlearn._monitor.pool import Arrivals
from everlearn._monitor.reference import Reference
from everlearn._monitor.space import Points, cosines

FEWEST = 5
_NEIGHBOURS = 10
_DENSER = 3  # than the reference, for a place to count as new
_TIGHTNESS = 0.7
_LUCK = 0.5  # divided by the number of points, any of which could have begun a cluster
_REMOTE = 1.5
_LINKED = 0.2
_LOOK = 0.55  # of a cluster's own move


@dataclass(frozen=True, kw_only=True)
class Group:
    """Images that are like each other and unlike the reference.

    Attributes:
        id: The position of its first image.
        positions: Where its images came, counted from 0 among those given to `update`.
        sources: Each image's path or name, or an empty string.
        cameras: Each image's camera, or None for the unnamed one.
        nearest_label: The known class that is most like it; None if the reference has no labels.
        image_ids: A digest of each image, the same on any machine.
        previews: Small pictures, as bytes of shape (N, H, W, C).
        maps: Each image's novelty map when it came, if the monitor has maps.
    """

    id: int
    positions: list[int]
    sources: list[str] = field(repr=False)
    cameras: list[str | None] = field(default_factory=list, repr=False)
    nearest_label: Label | None
    image_ids: list[int] = field(repr=False)
    previews: Images = field(repr=False, compare=False)
    maps: NDArray[np.floating] | None = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.positions)


def find_groups(reference: Reference, arrivals: Arrivals) -> list[Indices]:
    """The rows of each group, the largest first. Repeated frames go with their observation."""
    points, observed = arrivals.points, arrivals.observed
    leaders = np.flatnonzero(observed)
    if len(leaders) < FEWEST:
        return []
    numbers = np.full(len(points), -1)
    for number, rows in enumerate(_clusters(reference, points[leaders], arrivals.cameras[leaders])):
        numbers[leaders[rows]] = number
    repeats = np.flatnonzero(~observed)
    to_leaders = cosines(points[repeats], points[leaders])
    to_reference = cosines(points[repeats], reference.points).max(axis=1)
    followed = numbers[leaders[to_leaders.argmax(axis=1)]]
    numbers[repeats] = np.where(to_leaders.max(axis=1) > to_reference, followed, -1)
    groups = [np.flatnonzero(numbers == number) for number in range(numbers.max() + 1)]
    return sorted(groups, key=len, reverse=True)


def _clusters(reference: Reference, points: Points, cameras: NDArray[np.uint8]) -> list[Indices]:
    pooled = np.concatenate([points, reference.points])
    similar = cosines(pooled, pooled)
    np.fill_diagonal(similar, -1)
    chance = len(points) / (len(points) + reference.count)
    count = min(max(_NEIGHBOURS, math.ceil(4 / (1 - chance))), len(points))
    neighbours = np.argpartition(similar, sorted({-count, -min(count, _NEIGHBOURS)}))[:, -count:]
    remote = _remote(similar, len(points))
    chosen = np.flatnonzero(_in_company(neighbours, len(points), chance) | remote)
    if len(chosen) < FEWEST:
        return []
    apart = (1 - similar[np.ix_(chosen, chosen)]).clip(0)
    tree = linkage(squareform(apart, checks=False), "average")
    numbers = fcluster(tree, _width_of_a_kind(reference, similar[len(points) :]), "distance")
    clusters = [chosen[numbers == number] for number in np.unique(numbers)]
    clusters = _merged(clusters, neighbours[:, -_NEIGHBOURS:])
    clusters = [
        rows
        for rows in clusters
        if len(rows) >= FEWEST
        and (
            remote[rows].mean() > 0.5
            or _luck(similar, neighbours, rows, len(points), chance) < _LUCK / len(pooled)
        )
        and newness(reference, points[rows]) > NEW
    ]
    clusters = _without_looks(reference, points, cameras, clusters)
    return _with_fringes(clusters, similar[: len(points)])


def _without_looks(
    reference: Reference, points: Points, cameras: NDArray[np.uint8], clusters: list[Indices]
) -> list[Indices]:
    """Less those that are known kinds under a new look, such as blur.

    Then most of what its camera showed meanwhile has moved the same way, whatever its subject.
    """
    if not clusters:
        return []
    seen = ((each.subject, each.residuals[0]) for each in reference.meet(points))
    subjects, residuals = map(np.stack, zip(*seen, strict=True))

    def is_look(rows: Indices) -> bool:
        meanwhile = np.setdiff1d(np.arange(*np.quantile(rows, [0.05, 0.95]).astype(int)), rows)
        meanwhile = meanwhile[cameras[meanwhile] == np.bincount(cameras[rows]).argmax()]
        kinship = reference.kinship(subjects[rows].mean(axis=0), subjects[meanwhile])
        others = meanwhile[kinship < UNRELATED]
        along = cosines(residuals, residuals[rows].mean(axis=0))
        own = along[rows].mean() - 1 / len(rows)  # less what each adds to the mean
        return len(others) >= FEWEST and bool(np.median(along[others]) > _LOOK * own)

    return [rows for rows in clusters if not is_look(rows)]


def _remote(similar: NDArray[np.float32], arrivals: int) -> NDArray[np.bool_]:
    """The arrivals that are well farther from the reference than any of its own points."""
    distances = 1 - similar[:, arrivals:].max(axis=1)
    return np.asarray(distances[:arrivals] > _REMOTE * np.quantile(distances[arrivals:], 0.99))


def _in_company(neighbours: Indices, arrivals: int, chance: float) -> NDArray[np.bool_]:
    """The arrivals whose neighbours have far more arrivals about them than `chance` explains."""
    share = (neighbours < arrivals).mean(axis=1)
    odds = _DENSER * chance / (1 - chance)
    return np.asarray(share[neighbours[:arrivals]].mean(axis=1) > max(odds / (1 + odds), 0.45))


def _width_of_a_kind(reference: Reference, similar: NDArray[np.float32]) -> float:
    """A distance between that of near neighbours in the reference and that of any two points."""
    near = float(np.median(similar[:, -len(reference) :].max(axis=1)))
    return 1 - reference.pair_mean - _TIGHTNESS * (near - reference.pair_mean)


def _merged(clusters: list[Indices], neighbours: Indices) -> list[Indices]:
    """From the smallest up, a cluster joins a larger one that holds many of its neighbours."""
    numbers = np.full(len(neighbours), len(clusters))
    clusters = sorted(clusters, key=len)
    for number, rows in enumerate(clusters):
        numbers[rows] = number
    for number in range(len(clusters) - 1):
        links = numbers[neighbours[numbers == number]].ravel()
        to_larger = np.bincount(links, minlength=len(clusters) + 1)[number + 1 : -1]
        if to_larger.max() > _LINKED * len(links):
            numbers[numbers == number] = number + 1 + to_larger.argmax()
    left = np.setdiff1d(numbers, [len(clusters)])
    return [np.flatnonzero(numbers == number) for number in left]


def _luck(
    similar: NDArray[np.float32], neighbours: Indices, rows: Indices, arrivals: int, chance: float
) -> float:
    """How likely it is that a known kind would have so few reference points among its arrivals."""
    order = np.argsort(-np.sort(similar[rows], axis=0)[-3:].sum(axis=0), kind="stable")
    # The known kinds next to it may be more frequent in the stream than in the reference.
    beside = neighbours[order[order >= arrivals][:_NEIGHBOURS]]
    beside = beside[~np.isin(beside, rows)]
    chance = max(chance, ((beside < arrivals).sum() + chance) / (len(beside) + 1))
    found = np.cumsum(order[: 2 * len(rows)] < arrivals)
    return float(bdtrc(found - 1, np.arange(1, len(found) + 1), chance).min())


def _with_fringes(clusters: list[Indices], similar: NDArray[np.float32]) -> list[Indices]:
    """Other arrivals join a cluster that has nearly all of their nearest neighbours."""
    numbers = np.full(similar.shape[1], -1)
    for number, rows in enumerate(clusters):
        numbers[rows] = number
    votes = numbers[np.argpartition(similar, -FEWEST)[:, -FEWEST:]]
    alone = numbers[: len(similar)] < 0
    return [
        np.union1d(rows, np.flatnonzero(alone & ((votes == number).mean(axis=1) > 0.7)))
        for number, rows in enumerate(clusters)
    ]
