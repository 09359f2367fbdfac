"""The routes for programs: answer, learn, and see what is new."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool

from everlearn._core.errors import InputError
from everlearn._data.pictures import InMemory
from everlearn._monitor.cameras import check_camera
from everlearn._server import schemas, views
from everlearn._server.cameras import UNNAMED
from everlearn._server.labels import LONGEST_LABEL
from everlearn._server.metrics import Metrics
from everlearn._server.responses import MissingError
from everlearn._server.schemas import problems
from everlearn._server.service import Service
from everlearn._server.uploads import documented, read_upload

GroupId = Annotated[int, Path(ge=0, lt=2**53)]
LABEL_FIELD = {"type": "string", "minLength": 1, "maxLength": LONGEST_LABEL}


async def read_lesson(service: Service, request: Request) -> tuple[list[InMemory], str]:
    service.waiting_changes.check()
    upload = await read_upload(request)
    if len(upload.labels) != 1:
        raise InputError("send exactly one field named label; it applies to all the files")
    return upload.files, upload.labels[0]


def model_routes(service: Service, metrics: Metrics) -> APIRouter:
    router, teacher = APIRouter(tags=["Model"]), service.teacher

    @router.post(
        "/predict",
        response_model=schemas.Results,
        response_model_exclude_none=True,
        responses=problems(400, 409, 413, 415, 422, 429),
        openapi_extra=documented(),
    )
    async def predict(
        request: Request,
        monitor: Annotated[bool, Query(description="If false, nothing of them is kept.")] = True,
        maps: Annotated[bool, Query(description="Add each image's novelty map.")] = False,
        camera: Annotated[str | None, Query(description="Each has a test of its own.")] = None,
    ) -> Any:
        """Answer each image, in order, and show it to the monitor."""
        service.waiting_images.check()
        camera = UNNAMED if camera is None else check_camera(camera)
        if monitor:
            service.cameras.check(camera)
        upload = await read_upload(request)
        parts = await service.predict(upload.files, camera, watched=monitor, with_maps=maps)
        unasked = {} if service.options.precision else {"review": None}
        results: list[dict[str, Any]] = [
            {"name": name, **answer._asdict(), **unasked}
            for part in parts
            for name, answer in zip(part.block.sources, part.answers, strict=True)
        ]
        each_map = (own for part in parts if maps and part.maps is not None for own in part.maps)
        for result, own in zip(results, each_map, strict=False):
            result["map"] = views.rounded(own)
        metrics.count(parts, camera if monitor else UNNAMED)
        return {"results": results}

    @router.post(
        "/learn",
        responses=problems(400, 413, 415, 422, 429),
        openapi_extra=documented(label=LABEL_FIELD),
    )
    async def learn(request: Request) -> schemas.Changed:
        """Teach images of one class. Status 200 means that the lesson is on disk."""
        files, label = await read_lesson(service, request)
        return views.changed(await service.change(teacher.learn, files, label))

    @router.get("/status", response_model=schemas.Status)
    def status() -> Any:
        """The classes, and the alarms from every image answered so far."""
        service.catch_up()
        model, events = teacher.published, service.alarms.since(0)
        counts = {"n_seen": model.n_seen, "n_answered": service.traffic.count}
        return {"classes": model.classes, **counts, "events": [*map(views.event, events)]}

    @router.get("/groups")
    def groups() -> schemas.Groups:
        """New kinds of image in the recent traffic, the largest first."""
        return schemas.Groups(groups=[*map(views.group, service.groups())])

    @router.post("/groups/{id}", responses=problems(400, 404, 413, 422, 429))
    async def name_group(id: GroupId, body: schemas.Naming) -> schemas.Changed:
        """Teach a group, as it was last listed, under a new label or a known one."""
        ids = {*await run_in_threadpool(members, id)} - {*schemas.numbers(body.exclude)}
        if not ids:
            raise InputError("exclude leaves no image of the group to learn")
        return views.changed(await service.change(teacher.learn_arrivals, [*ids], body.label))

    @router.delete("/groups/{id}", status_code=204, responses=problems(404, 422))
    def dismiss_group(id: GroupId) -> None:
        """Hide a group until it has doubled."""
        service.traffic.set_dismissed(members(id), True)

    def members(group_id: int) -> list[int]:
        if not (found := service.traffic.members(group_id)):
            raise MissingError(f"there is no group {group_id}; GET /groups lists those that wait")
        return [member.id for member in found]

    @router.get(
        "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
    )
    def prometheus() -> Response:
        """Counts and latencies, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @router.get("/health", openapi_extra={"security": []})
    async def health() -> schemas.Health:
        """Whether the server is alive. It needs no token."""
        return schemas.Health(status="ok")

    return router
