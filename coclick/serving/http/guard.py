"""The first checks on every request: its token or Host header, its size and its content type."""

import hmac
import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from coclick.utils.network import is_loopback

MAX_BODY_BYTES = 2_000_000
TOO_LARGE = f"The body is larger than the limit of {MAX_BODY_BYTES:,} bytes."
# Probes seldom carry a token, and these paths reveal only whether the server is up.
PUBLIC_PATHS = ("/healthz", "/readyz")


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.authorization = app, token and f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (rejection := self._rejection(scope)):
            return await rejection(scope, receive, send)
        return await self.app(scope, receive, send)

    def _rejection(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if scope["path"] in PUBLIC_PATHS:
            return None
        if self.authorization:
            if not hmac.compare_digest(headers.get("authorization", "").encode("latin-1"), self.authorization):
                detail = "Send the token as `Authorization: Bearer TOKEN`."
                return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # DNS rebinding: a web page can point its own host name at the loopback address.
        elif not is_loopback(re.sub(r":\d+$", "", headers.get("host", "localhost")).strip("[]")):
            return JSONResponse({"detail": "Without serving.token, the Host must be localhost or its address."}, 403)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return JSONResponse({"detail": TOO_LARGE}, 413)
        # A web page can post any other type without a CORS preflight.
        if scope["method"] == "POST" and not headers.get("content-type", "").lower().startswith("application/json"):
            return JSONResponse({"detail": "Send JSON, with `Content-Type: application/json`."}, 415)
        return None
