"""The routes behind the review page: look, label, and correct."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response

from everlearn._server import schemas, views
from everlearn._server.labels import known_label
from everlearn._server.responses import MissingError
from everlearn._server.schemas import Changed, numbers, problems
from everlearn._server.service import Service

_OF_A_CHANGE = problems(400, 404, 413, 422, 429)
_OF_A_MARK = problems(400, 413, 422)
_AN_IMAGE: dict[str, Any] = {"content": {"image/jpeg": {}, "image/png": {}}}


def review_routes(service: Service) -> APIRouter:
    router, teacher = APIRouter(tags=["Review"]), service.teacher

    @router.get("/overview")
    def overview(
        camera: Annotated[str | None, Query(description="Only its traffic and alarms.")] = None,
    ) -> schemas.Overview:
        """The classes, the recent traffic and the latest alarms. It never waits for the monitor."""
        return views.overview(service, camera)

    @router.get(
        "/pictures/{id}", response_class=Response, responses={200: _AN_IMAGE, **problems(404, 422)}
    )
    def picture(id: Annotated[schemas.ImageId, Path()]) -> Response:
        """A small picture of a recent or a taught image."""
        ids = numbers([id])
        for content in (service.traffic.pictures(ids) or teacher.learner.pictures(ids)).values():
            return Response(
                content, media_type=f"image/{'png' if content[1:4] == b'PNG' else 'jpeg'}"
            )
        raise MissingError("no picture of this image is kept")

    @router.get("/maps/{id}", responses=problems(404, 409, 422))
    def novelty_map(id: Annotated[schemas.ImageId, Path()]) -> schemas.Map:
        """How unusual each place of a recent image is, for the model as it is now."""
        return views.rounded(service.map_of(*numbers([id])))

    @router.get("/inbox")
    def inbox() -> schemas.Inbox:
        """The groups, and the doubtful images that are in none."""
        return views.inbox(service)

    @router.post("/inbox/teach", responses=_OF_A_CHANGE)
    async def teach(body: schemas.LabelledImages) -> Changed:
        """Teach recent images under one label."""
        ids = numbers(body.images)
        return views.changed(await service.change(teacher.learn_arrivals, ids, body.label))

    @router.post("/inbox/dismiss", status_code=204, responses=_OF_A_MARK)
    def dismiss(body: schemas.Images) -> None:
        """Take recent images out of the inbox."""
        service.traffic.set_dismissed(numbers(body.images), True)

    @router.post("/inbox/restore", status_code=204, responses=_OF_A_MARK)
    def restore(body: schemas.Images) -> None:
        """Put dismissed images back."""
        service.traffic.set_dismissed(numbers(body.images), False)

    @router.get("/stored", responses=problems(404, 409, 422))
    def stored(
        label: str,
        start: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=2000)] = 2000,
    ) -> schemas.Pictures:
        """The taught images of one class, the latest first."""
        service.snapshot()
        by_class = teacher.published.holdings.stored
        own = by_class[known_label(label, by_class)][::-1]
        block = teacher.learner.stored(ids := own[start : start + limit].tolist())[0]
        names = dict(zip(block.ids.tolist(), block.sources, strict=True))
        images = [views.picture(id_, names[id_]) for id_ in ids if id_ in names]
        return schemas.Pictures(images=images, total=len(own))

    @router.post("/stored/relabel", responses=_OF_A_CHANGE)
    async def relabel(body: schemas.LabelledImages) -> Changed:
        """Give taught images another label."""
        ids = numbers(body.images)
        return views.changed(await service.change(teacher.relabel, ids, body.label))

    @router.post("/stored/unlearn", responses=_OF_A_CHANGE)
    async def unlearn(body: schemas.Images) -> Changed:
        """Unlearn taught images. DELETE /undo erases them."""
        return views.changed(await service.change(teacher.unlearn, numbers(body.images)))

    @router.get("/suspects")
    def suspects() -> schemas.Suspects:
        """Taught images whose labels look wrong, the likeliest first."""
        return views.suspects(service.suspects())

    @router.post("/suspects/confirm", status_code=204, responses=_OF_A_MARK)
    def confirm(body: schemas.Images) -> None:
        """Say that these images' labels are right, so that they are suspects no longer."""
        service.confirm(numbers(body.images))

    @router.post("/classes/rename", responses=_OF_A_CHANGE)
    async def rename(body: schemas.Renaming) -> Changed:
        """Rename a class. Onto a label that exists, it merges."""
        return views.changed(await service.change(teacher.merge, [body.old], body.new))

    @router.post("/classes/merge", responses=_OF_A_CHANGE)
    async def merge(body: schemas.Merging) -> Changed:
        """Make several classes one."""
        return views.changed(await service.change(teacher.merge, body.labels, body.into))

    @router.post("/classes/forget", responses=_OF_A_CHANGE)
    async def forget(body: schemas.Forgetting) -> Changed:
        """Remove a class. DELETE /undo erases its images."""
        return views.changed(await service.change(teacher.forget, body.label))

    return router
