"""The routes behind the review page: look, label, and correct."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Path, Response

from everlearn._server import schemas, views
from everlearn._server.labels import known_label
from everlearn._server.previews import thumbnail
from everlearn._server.responses import MissingError
from everlearn._server.schemas import Changed, numbers, problems
from everlearn._server.service import Service

_OF_A_CHANGE = problems(400, 404, 413, 422, 429)
_OF_A_MARK = problems(400, 413, 422)
_AN_IMAGE: dict[str, Any] = {"content": {"image/jpeg": {}, "image/png": {}}}


def review_routes(service: Service) -> APIRouter:
    router, teacher = APIRouter(tags=["Review"]), service.teacher

    @router.get("/overview")
    def overview() -> schemas.Overview:
        """The classes, the recent traffic and the latest alarms. It never waits for the monitor."""
        return views.overview(service)

    @router.get(
        "/pictures/{id}", response_class=Response, responses={200: _AN_IMAGE, **problems(404, 422)}
    )
    def picture(id: Annotated[schemas.ImageId, Path()]) -> Response:
        """A small picture of a recent or a stored image."""
        [number], snapshot = numbers([id]), teacher.published.snapshot
        if preview := service.gallery.preview(number):
            return Response(preview, media_type="image/jpeg")
        if snapshot and len(rows := np.flatnonzero(snapshot.stored.ids == number)):
            return Response(thumbnail(snapshot.stored.images[rows[0]]), media_type="image/png")
        raise MissingError("no picture of this image is kept")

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
    def stored(label: str) -> schemas.Pictures:
        """The images of one class in the model's memory."""
        snapshot = service.snapshot()
        block = snapshot.stored[snapshot.stored_rows(known_label(label, snapshot.counts))]
        return schemas.Pictures(images=[*map(views.picture, block.ids.tolist(), block.sources)])

    @router.post("/stored/relabel", responses=_OF_A_CHANGE)
    async def relabel(body: schemas.LabelledImages) -> Changed:
        """Unlearn stored images, and teach them under another label."""
        ids = numbers(body.images)
        return views.changed(await service.change(teacher.relabel, ids, body.label))

    @router.post("/stored/unlearn", responses=_OF_A_CHANGE)
    async def unlearn(body: schemas.Images) -> Changed:
        """Unlearn stored images, and erase them from the server."""
        return views.changed(await service.change(teacher.unlearn, numbers(body.images)))

    @router.get("/suspects", responses=problems(429))
    async def suspects() -> schemas.Suspects:
        """Stored images whose labels look wrong, the likeliest first."""
        return views.suspects(await service.change(teacher.suspects))

    @router.post("/suspects/confirm", status_code=204, responses=_OF_A_MARK)
    def confirm(body: schemas.Images) -> None:
        """Say that these images' labels are right, so that they are suspects no longer."""
        service.gallery.confirm(numbers(body.images))

    @router.post("/classes/rename", responses=_OF_A_CHANGE)
    async def rename(body: schemas.Renaming) -> Changed:
        """Rename a class. Onto a label that exists, it merges."""
        return views.changed(await service.change(teacher.rename, body.old, body.new))

    @router.post("/classes/merge", responses=_OF_A_CHANGE)
    async def merge(body: schemas.Merging) -> Changed:
        """Make several classes one."""
        return views.changed(await service.change(teacher.merge, body.labels, body.into))

    @router.post("/classes/forget", responses=_OF_A_CHANGE)
    async def forget(body: schemas.Forgetting) -> Changed:
        """Remove a class, and erase its images from the server."""
        return views.changed(await service.change(teacher.forget, body.label))

    @router.post("/undo", responses=problems(400, 409, 413, 422, 429))
    async def undo(body: schemas.Undoing | None = None) -> Changed:
        """Go back to the model before its last change."""
        return views.changed(await service.change(teacher.undo, body.revision if body else None))

    @router.delete("/undo", status_code=204, responses=problems(429))
    async def drop_undo() -> None:
        """Delete the undo copy, which still holds whatever the last change removed."""
        await service.change(teacher.drop_undo)

    return router
