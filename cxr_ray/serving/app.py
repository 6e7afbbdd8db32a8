"""The HTTP interface. It keeps nothing of a request, and writes nothing of one to any log."""

import asyncio
import ipaddress
import secrets
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from cxr_ray import __version__
from cxr_ray.prediction.model import Answer, Model

MAX_UPLOAD_BYTES = 100_000_000
MAX_UPLOADS_AT_ONCE = 32  # Further requests wait unread, which bounds the memory.
SECONDS_TO_UPLOAD = 60
NOTICE = "For research, not for diagnosis."
FILE_AS_BODY = {
    "required": True,
    "description": "The bytes of one DICOM, PNG, JPEG or other image file.",
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}
ERRORS: dict[int | str, dict[str, str]] = {
    401: {"description": "The token is missing or wrong."},
    413: {"description": f"The file has over {MAX_UPLOAD_BYTES:,} bytes."},
    415: {"description": "The body is a form, and not the file itself."},
    422: {"description": "The file is not a readable image."},
}


class Prediction(BaseModel):
    scores: dict[str, float] = Field(description="The probability of each class.")
    called: list[str] = Field(description="The predicted classes.")
    thresholds: dict[str, float] | None = Field(description="Null if the likeliest class wins.")
    unlike_training: str | None = Field(description="Why the scores mean little for this image.")
    cautions: list[str] = Field(description="Warnings about the model from its study's audit.")
    notice: str = NOTICE


def make_app(model: Model, ask: Callable[[bytes], Awaitable[Answer]], token: str) -> FastAPI:
    """`ask` gets one upload's answer from a replica. An empty `token` means loopback only."""
    # FastAPI's own documentation pages would load their scripts from the internet.
    app = FastAPI(
        title="cxr-ray", version=__version__, description=NOTICE, docs_url=None, redoc_url=None
    )
    page = files("cxr_ray.serving").joinpath("page.html").read_text("utf-8")
    upload_slots = asyncio.Semaphore(MAX_UPLOADS_AT_ONCE)

    async def require_access(
        request: Request,
        given: Annotated[
            HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))
        ],
    ) -> None:
        if not token:
            _require_local_request(request)
        elif not (given and secrets.compare_digest(given.credentials.encode(), token.encode())):
            message = "Send the server's token in the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    @app.post(
        "/predict",
        dependencies=[Depends(require_access)],
        responses=ERRORS,
        openapi_extra={"requestBody": FILE_AS_BODY},
    )
    async def predict(request: Request) -> Prediction:
        """Give one chest radiograph a probability for each class."""
        _check_headers(request)
        async with upload_slots:
            answer = await ask(await _read_body(request))
        if answer.scores is None or answer.called is None:
            raise HTTPException(422, f"The file cannot be read: {answer.error}.")
        return Prediction(
            scores=dict(zip(model.classes, answer.scores, strict=True)),
            called=answer.called,
            thresholds=model.thresholds,
            unlike_training=answer.unlike_training,
            cautions=model.cautions,
        )

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Report that the server is up. It answers only once the models are loaded."""
        return {"status": "ok"}

    @app.get("/", response_class=HTMLResponse, include_in_schema=False)
    async def index() -> str:
        return page

    return app


def _require_local_request(request: Request) -> None:
    """Refuse cross-origin requests and DNS rebinding, by which a web page could reach loopback."""
    name = request.url.hostname or ""
    try:
        is_local = name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        is_local = False
    own_origin = f"http://{request.url.netloc}"
    if not is_local or request.headers.get("origin", own_origin) != own_origin:
        raise HTTPException(403, "Without a token, this server answers only as localhost.")


def _check_headers(request: Request) -> None:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(
            415, "Send the file itself as the body, as with curl --data-binary @FILE."
        )
    _check_size(int(request.headers.get("content-length", 0)))


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise HTTPException(413, f"The file is over the limit of {MAX_UPLOAD_BYTES // 10**6} MB.")


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(SECONDS_TO_UPLOAD):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body))  # A chunked upload does not state its length.
    except (ClientDisconnect, TimeoutError):
        raise HTTPException(408, "The upload broke off, or took over a minute.") from None
    return bytes(body)
