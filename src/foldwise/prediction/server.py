"""The HTTP server of `foldwise serve`: a form with live predictions, and the JSON endpoint behind it."""

import ipaddress
import json
import logging
import socket
from collections.abc import Callable
from functools import partial
from importlib import resources
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from foldwise.errors import FoldwiseError
from foldwise.prediction.handler import PredictionHandler
from foldwise.prediction.predictor import BatchPredictor

logger = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 1 << 20
_STATIC_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def run_server(predictor: BatchPredictor, host: str, port: int) -> None:
    """Serve `predictor` at `host` and `port` until interrupted. Port 0 selects a free port."""
    # Checking the Host header protects a loopback server from DNS rebinding.
    is_loopback = ipaddress.ip_address(socket.gethostbyname(host)).is_loopback
    app = _create_app(PredictionHandler(predictor), [host, "localhost", "127.0.0.1"] if is_loopback else ["*"])
    with socket.create_server((host, port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        logger.info(f"Serving on http://{host}:{listener.getsockname()[1]}/ until Ctrl-C.")
        if not is_loopback:
            logger.warning(f"Anyone who can reach host={host} can use the models and see values of the training data.")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def _create_app(handler: PredictionHandler, allowed_hosts: list[str]) -> Starlette:
    async def get_form_schema(_: Request) -> Response:
        return JSONResponse(handler.form_schema, 200, _SECURITY_HEADERS)

    routes = [Route(path, _get_static_file) for path in _STATIC_FILES]
    routes += [
        Route("/form", get_form_schema),
        Route("/check", partial(_answer_json_request, handler.check_fields), methods=["POST"]),
        Route("/predict", partial(_answer_json_request, handler.handle_request), methods=["POST"]),
    ]
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=allowed_hosts)])


async def _answer_json_request(compute_result: Callable[[Any], Any], request: Request) -> Response:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_REQUEST_BYTES:
            message = f"The request is over {_MAX_REQUEST_BYTES >> 20} MB. Use `foldwise predict` for files."
            return _create_error_response(message, 413)
    try:
        payload = json.loads(body)
    except (ValueError, RecursionError) as error:
        return _create_error_response(f"The request is not JSON: {error}")
    try:
        return JSONResponse(await run_in_threadpool(compute_result, payload), 200, _SECURITY_HEADERS)
    except FoldwiseError as error:
        return _create_error_response(str(error))


async def _get_static_file(request: Request) -> Response:
    name, media_type = _STATIC_FILES[request.url.path]
    return Response((resources.files(__package__) / "page" / name).read_bytes(), 200, _SECURITY_HEADERS, media_type)


def _create_error_response(message: str, status_code: int = 400) -> Response:
    return JSONResponse({"error": message}, status_code, _SECURITY_HEADERS)
