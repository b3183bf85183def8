"""The HTTP application: the API, the page's files, and the limits on both."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from attngan.text_to_image import TextToImage
from attngan.web.service import Order, Service
from dgm_core.errors import InputError

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 65_536
STATIC = Path(__file__).with_name("static")
HEADERS = {
    # The browser fetches nothing from another host, and runs no script but the page's files.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old scripts with new
}


def build_application(pipeline: TextToImage) -> FastAPI:
    """The page and the API for `pipeline`, behind the host and size checks."""
    service, application = Service(pipeline), FastAPI(openapi_url=None)
    worker = ThreadPoolExecutor(1)  # requests take turns, since each already uses every core
    application.mount("/static", StaticFiles(directory=STATIC))

    @application.get("/")
    def page() -> Response:
        return FileResponse(STATIC / "index.html")

    @application.get("/api/model")
    def describe() -> Response:
        return JSONResponse(service.describe())

    @application.post("/api/generate")
    async def generate(order: Order) -> Response:
        return JSONResponse(await asyncio.wrap_future(worker.submit(service.generate, order)))

    @application.exception_handler(InputError)
    def refuse(_: Request, error: InputError) -> Response:
        return _complaint(422, str(error))

    @application.exception_handler(RequestValidationError)
    def refuse_form(_: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return _complaint(422, f"{fault['loc'][-1]}: {fault['msg']}")

    @application.middleware("http")
    async def guard(
        request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if (
            "transfer-encoding" in request.headers
            or int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES
        ):
            return _complaint(
                413, f"a request needs a Content-Length of up to {MAX_REQUEST_BYTES:,}"
            )
        response = await proceed(request)
        response.headers.update(HEADERS)
        return response

    # Otherwise a web page could point its own name at this address, and read the answers.
    application.add_middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])
    return application


def listen(port: int) -> socket.socket:
    """Port 0 takes any free one."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"port {port} cannot be used ({os.strerror(error.errno or 0)}): try --port 0"
        ) from None
    # asyncio sets this only on its own sockets. Without it, an answer's end can wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def build_server(pipeline: TextToImage) -> uvicorn.Server:
    """Start it with `run([listener])`."""
    application = build_application(pipeline)
    return uvicorn.Server(
        uvicorn.Config(application, log_level="warning", timeout_graceful_shutdown=1)
    )


def _complaint(status: int, message: str) -> Response:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status)
