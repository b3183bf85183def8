"""The HTTP application: the API, the page, and the limits on both."""

import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any

import gradio as gr
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict

from attngan.text_to_image import TextToImage
from attngan.web.page import CSS, build_page
from attngan.web.service import Service
from dgm_core.errors import InputError

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 65_536
PAGE_ROUTES = ("info", "startup-events", "run/", "heartbeat/", "queue/", "app_id")
"""All that the page needs under /gradio_api/. The routes for files and uploads are shut."""
POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
"""The browser fetches nothing from another host."""


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    caption: str
    count: int = 1
    seed: int | None = None


def build_application(pipeline: TextToImage) -> FastAPI:
    service, application = Service(pipeline), FastAPI(openapi_url=None)

    @application.post("/api/generate")
    def generate(order: Order) -> dict[str, Any]:
        result = service.generate(order.caption, order.count, order.seed)
        return {
            "seed": result.seed,
            "words": result.samples[0].caption.words,
            "notes": result.notes,
            "images": [service.png(sample.image, sample) for sample in result.samples],
        }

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
        _, in_gradio, route = request.scope["path"].partition("/gradio_api/")
        if in_gradio and not route.startswith(PAGE_ROUTES):
            return _complaint(404, "not found")
        if (
            "transfer-encoding" in request.headers
            or int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES
        ):
            return _complaint(
                413, f"a request needs a Content-Length of up to {MAX_REQUEST_BYTES:,}"
            )
        response = await proceed(request)
        response.headers["Content-Security-Policy"] = POLICY
        return response

    # Otherwise a web page could point its own name at this address, and read the answers.
    application.add_middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])
    mounted: FastAPI = gr.mount_gradio_app(
        application,
        build_page(service),
        "/",
        server_name=LOOPBACK,
        footer_links=[],
        show_error=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=CSS,
    )
    return mounted


def listen(port: int) -> socket.socket:
    """Port 0 takes any free one."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"port {port} cannot be used ({os.strerror(error.errno or 0)}): try --port 0"
        ) from None


def serve(application: FastAPI, listener: socket.socket) -> None:
    settings = uvicorn.Config(application, log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(settings).run([listener])


def _complaint(status: int, message: str) -> Response:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status)
