"""The routes for running a line: how good the answers are, and what became of each alarm."""

from typing import Annotated, Any

from fastapi import APIRouter, Path

from everlearn._core.errors import InputError
from everlearn._server import schemas, views
from everlearn._server.responses import ConflictError
from everlearn._server.schemas import problems
from everlearn._server.service import Service

Position = Annotated[int, Path(ge=0, lt=2**53)]


def line_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["Line"])

    @router.get("/quality", response_model=schemas.Quality, responses=problems(409))
    def quality() -> Any:
        """How well the model answers lessons that were held out, each with its near copies."""
        try:
            found = service.snapshot().predictor.quality()
        except InputError as error:
            raise ConflictError(str(error)) from None
        return {**found, "classes": _by_text(found["classes"])}

    @router.get("/audit")
    def audit() -> schemas.Audit:
        """Recent answers that were drawn by lot for a check, and the accuracy of those checked."""
        service.drain()
        return views.audit(service)

    @router.post("/audit/{id}", responses=problems(400, 404, 413, 422))
    def check(id: Position, body: schemas.Verdict) -> schemas.Audit:
        """Say whether an answer was right. Check them in the order offered, and skip none."""
        service.audit.note(id, body.right)
        return views.audit(service)

    @router.get("/alarms")
    def alarms() -> schemas.Alarms:
        """The alarms from every image answered so far, oldest first."""
        service.catch_up()
        return schemas.Alarms(alarms=[*map(views.event, service.alarms.since(0))])

    @router.post("/alarms/{id}", responses=problems(400, 404, 409, 413, 422))
    def decide(id: Position, body: schemas.Decision) -> schemas.Event:
        """Accept a change as the new normal, close it as mended, or reopen it to undo either."""
        service.drain()
        service.watcher.decide(id, body.action)
        return views.event(service.alarms.get(id))

    return router


def _by_text(classes: dict[Any, Any]) -> dict[str, Any]:
    return {
        str(label): {**own, "confusions": {str(k): n for k, n in own["confusions"].items()}}
        for label, own in classes.items()
    }
