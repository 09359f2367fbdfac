"""The ASGI application: its routes, its page, and the guards round them."""

from collections.abc import Awaitable, Callable
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import PurePath
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from everlearn._core.version import __version__
from everlearn._server.access import Access
from everlearn._server.draft_routes import draft_routes
from everlearn._server.history_routes import history_routes
from everlearn._server.limits import BodyLimits
from everlearn._server.line_routes import line_routes
from everlearn._server.metrics import Metrics, Timing
from everlearn._server.model_routes import model_routes
from everlearn._server.responses import AsciiJSON, handle_errors
from everlearn._server.review_routes import review_routes
from everlearn._server.schemas import problems
from everlearn._server.service import Service

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def create_app(service: Service, token: str | None, ask_token: str | None = None) -> ASGIApp:
    """For HTTP alone: run it with no lifespan and no WebSockets."""
    api = FastAPI(
        title="Everlearn",
        version=__version__,
        summary="Answers, learns and watches for change, all at once.",
        docs_url=None,  # FastAPI's own pages load scripts from other sites
        redoc_url=None,
        redirect_slashes=False,
        default_response_class=AsciiJSON,
        responses=problems(401, 403, 503),
        generate_unique_id_function=lambda route: route.name,
    )
    metrics = Metrics(service)
    api.include_router(model_routes(service, metrics))
    api.include_router(line_routes(service))
    api.include_router(review_routes(service))
    api.include_router(history_routes(service))
    api.include_router(draft_routes(service))
    handle_errors(api)
    for path, file in _page_files().items():
        api.add_route(path, _serving(file), ["GET"], include_in_schema=False)
    if token is not None:
        _document_token(api.openapi())
    limited = BodyLimits(api, ("/predict", "/learn", "/drafts", "/layout"))
    guarded = Access(limited, token, ask_token, read_only=service.options.read_only)
    return _normalised(Timing(guarded, metrics))


def _normalised(app: ASGIApp) -> ASGIApp:
    """HEAD runs as GET, and uvicorn drops the body. A proxy that strips `/prefix` sends `//`."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        await app(
            {**scope, "method": method, "path": f"/{scope['path'].lstrip('/')}"}, receive, send
        )

    return call


def _page_files() -> dict[str, Traversable]:
    """Listed once, so that no request's path ever reaches the file system."""
    page = resources.files(__package__) / "page"
    files = {
        f"/page/{file.name}": file
        for file in page.iterdir()
        if PurePath(file.name).suffix in _MEDIA_TYPES
    }
    report_style = resources.files("everlearn._report") / "templates" / "style.css"
    index = files.pop("/page/index.html")
    return {"/": index, "/docs": index, "/page/report.css": report_style, **files}


def _serving(file: Traversable) -> Callable[[Request], Awaitable[Response]]:
    content, media_type = file.read_bytes(), _MEDIA_TYPES[PurePath(file.name).suffix]

    async def serve(_: Request) -> Response:
        return Response(content, media_type=media_type)

    return serve


def _document_token(schema: dict[str, Any]) -> None:
    scheme = {"type": "http", "scheme": "bearer", "description": "The server's token."}
    schema["components"]["securitySchemes"] = {"token": scheme}
    schema["security"] = [{"token": []}]
