"""From the server's own records to the JSON that it gives out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from everlearn._classifier.classifier import LessonClassifier
from everlearn._core.arrays import Floats
from everlearn._data.labels import Label
from everlearn._server import schemas
from everlearn._server.alarms import Alarm
from everlearn._server.inbox import OpenGroup
from everlearn._server.schemas import image_id
from everlearn._server.service import Service
from everlearn._server.teacher import Published, Teacher
from everlearn._stats.exam import interval

_PICTURES_OF_A_CLASS = 4
_MOST_BINS, _DAY = 60, 86_400
_BIN_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200)


def changed(model: Published) -> schemas.Changed:
    return schemas.Changed(
        revision=model.revision,
        n_seen=model.n_seen,
        classes=model.classes,
        change=model.change,
        can_undo=bool(model.steps[0]),
        can_redo=bool(model.steps[1]),
        warning=model.warning or None,
    )


def history(teacher: Teacher, most: int) -> schemas.History:
    model, learner = teacher.published, teacher.learner
    done, undone = ([schemas.Step(change=words, time=None)] * bool(words) for words in model.steps)
    if isinstance(learner, LessonClassifier):  # a copy of its file may stand behind its lessons
        done, undone = (
            [schemas.Step(change=str(each), time=each.time.timestamp()) for each in own] or other
            for own, other in zip(learner.steps(most), (done, undone), strict=True)
        )
    return schemas.History(revision=model.revision, done=done, undone=undone)


def picture(id_: int, name: str) -> schemas.Picture:
    return schemas.Picture(id=image_id(id_), name=name)


def rounded(novelty: Floats) -> list[Any]:
    return [*novelty.astype(float).round(3).tolist()]


def group(found: OpenGroup) -> schemas.Group:
    images = [picture(member.id, member.name) for member in found.members]
    return schemas.Group(
        id=found.id,
        size=len(images),
        nearest_label=found.nearest_label,
        cameras=found.cameras,
        images=images,
    )


def event(alarm: Alarm) -> schemas.Event:
    own = {"id": alarm.event.sample, "time": alarm.time, "status": alarm.status}
    return schemas.Event.model_validate(asdict(alarm.event) | own)


def audit(service: Service) -> schemas.Audit:
    held, verdicts = service.teacher.published.holdings, service.audit.verdicts()
    labels = {id_: label for id_, label in enumerate(held.labels) if label is not None}
    offered = [
        schemas.Drawn(
            id=each.position,
            image=picture(each.id, each.name),
            label=labels[each.target],
            camera=each.camera or None,
            time=each.time,
        )
        for each in service.audit.offered([*labels])
    ]
    return schemas.Audit(
        offered=offered,
        live=_score([is_right for _, _, is_right in verdicts]),
        passed=_score([is_right for _, in_doubt, is_right in verdicts if not in_doubt]),
        since=verdicts[-1][0] if verdicts else None,
    )


def _score(verdicts: list[bool]) -> schemas.Score | None:
    if not (count := len(verdicts)):
        return None
    share = sum(verdicts) / count
    return schemas.Score(accuracy=share, interval=[*interval(share, count)], n_images=count)


def inbox(service: Service) -> schemas.Inbox:
    groups, snapshot = service.groups(), service.teacher.published.snapshot
    doubtful = [
        schemas.Doubt(
            id=image_id(doubt.id),
            name=doubt.name,
            unknown=doubt.unknown,
            guesses=[schemas.Guess(label=label, probability=p) for label, p in doubt.guesses],
        )
        for doubt in (
            service.inbox.doubts(groups, snapshot, service.teacher.learner) if snapshot else []
        )
    ]
    return schemas.Inbox(groups=[*map(group, groups)], doubtful=doubtful)


def suspects(found: Sequence[Any]) -> schemas.Suspects:
    return schemas.Suspects(
        suspects=[
            schemas.Suspect(
                id=image_id(each.id), name=each.source, label=each.label, suggested=each.suggested
            )
            for each in found
        ]
    )


def overview(service: Service, camera: str | None) -> schemas.Overview:
    model, log, seconds = service.teacher.published, service.alarms, _bin_seconds(service)
    alarms = [
        schemas.Alarm(
            event=event(alarm),
            time=alarm.time,
            began=alarm.began,
            nearest_label=model.holdings.label_of(alarm.nearest_class),
            before=[*map(image_id, log.pictures(alarm, after=False))],
            after=[*map(image_id, log.pictures(alarm, after=True))],
        )
        for alarm in log.latest(camera)
    ]
    open_alarms = log.open_by_camera()
    return schemas.Overview(
        name=service.name,
        backbone=model.settings["backbone"],
        speed=model.settings["speed"],
        backbones=model.backbones * model.keeps_lessons,
        rebuilding=service.teacher.progress,
        experts=[
            schemas.Expert(held_out=each.held_out, accuracy_without=old, accuracy_with=new)
            for each in model.experts
            for old, new in [each.accuracies]
        ],
        training=service.coach.is_training,
        revision=model.revision,
        last_change=None if service.options.read_only else model.steps[0] or None,
        n_seen=model.n_seen,
        n_answered=service.traffic.count,
        n_alarms=service.alarms.count(),
        read_only=service.options.read_only,
        unknown_rate=(model.snapshot or service.options).unknown_rate,
        precision=model.snapshot.precision if model.snapshot else None,
        review_obstacle=(model.snapshot and model.snapshot.complaint) or None,
        troubles=[
            part.trouble for part in (service.herald, service.replica) if part and part.trouble
        ],
        has_maps=bool(model.snapshot and model.snapshot.has_maps),
        monitor_obstacle=service.watcher.obstacle,
        classes=_classes(service, model),
        cameras=[
            schemas.Camera(**each._asdict(), open_alarms=open_alarms.get(each.name, 0))
            for each in service.cameras.all()
        ],
        bin_seconds=seconds,
        traffic=[
            schemas.TrafficBin(time=time, start=start, images=images, unknown=unknown)
            for time, start, images, unknown in service.traffic.tallies(seconds, camera)
        ],
        alarms=alarms,
    )


def _classes(service: Service, model: Published) -> list[schemas.ClassSummary]:
    if (snapshot := model.snapshot) is None:
        return []
    answered, stored = Counter[Label | None](), model.holdings.stored
    for class_id, count in service.traffic.class_counts():
        answered[model.holdings.label_of(class_id)] += count
    return [
        schemas.ClassSummary(
            label=label,
            learned=learned,
            answered=answered[label],
            pictures=[*map(image_id, stored[label][:_PICTURES_OF_A_CLASS].tolist())],
        )
        for label, learned in snapshot.counts.items()
    ]


def _bin_seconds(service: Service) -> int:
    first, last = service.traffic.span() or (0, 0)
    least = (last - first) / _MOST_BINS
    return next((each for each in _BIN_SECONDS if each >= least), _DAY * int(1 + least / _DAY))
