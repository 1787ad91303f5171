"""Load shedding: a few requests run, a few more queue briefly, and the rest are rejected immediately."""

import asyncio
from contextlib import AsyncExitStack

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coclick.serving.http import metrics
from coclick.serving.http.guard import MAX_BODY_BYTES, TOO_LARGE

# Because of the GIL, more threads would add no throughput, and would delay the probes.
MAX_RUNNING, MAX_QUEUED, MAX_WAIT_SECONDS = 2, 64, 0.5
# A body over this size has a thousand ids or more, and only one such request runs at a time.
LARGE_BYTES, MAX_LARGE_QUEUED = 8000, 4
MAX_BUFFERED_BYTES = 16 * MAX_BODY_BYTES


class Overloaded(Exception):
    pass


class Queue:
    def __init__(self, running: int, queued: int) -> None:
        self._slots, self._capacity = asyncio.Semaphore(running), running + queued

    async def __aenter__(self) -> None:
        if not self._capacity:
            raise Overloaded
        self._capacity -= 1
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                await self._slots.acquire()
        except BaseException:
            self._capacity += 1
            raise

    async def __aexit__(self, *error: object) -> None:
        self._capacity += 1
        self._slots.release()


class Admission:
    """Only POSTs do work. Probes and metrics go straight through."""

    def __init__(self, app: ASGIApp) -> None:
        self.app, self.buffered = app, 0
        self.all, self.large = Queue(MAX_RUNNING, MAX_QUEUED), Queue(1, MAX_LARGE_QUEUED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self.app(scope, receive, send)
        body, response = bytearray(), []

        async def replay_body() -> Message:
            return {"type": "http.request", "body": bytes(body)}

        async def buffer_response(message: Message) -> None:
            response.append(message)

        # A client may be slow, so a request holds no slot while its body is read or its response is sent.
        try:
            if not await self._read(receive, body):
                return None
            if len(body) > MAX_BODY_BYTES:
                return await JSONResponse({"detail": TOO_LARGE}, 413)(scope, receive, send)
            async with AsyncExitStack() as slots:
                for queue in (self.large, self.all) if len(body) > LARGE_BYTES else (self.all,):
                    await slots.enter_async_context(queue)
                await self.app(scope, replay_body, buffer_response)
        except Overloaded, TimeoutError:
            metrics.SHED.inc()
            await unavailable("The server is at its limit. Try again.")(scope, receive, buffer_response)
        finally:
            self.buffered -= len(body)
        for message in response:
            await send(message)
        return None

    async def _read(self, receive: Receive, body: bytearray) -> bool:
        """Read until the body ends or is too large. False if the client disconnected."""
        while (message := await receive())["type"] == "http.request":
            body += message["body"]
            self.buffered += len(message["body"])
            if not message.get("more_body") or len(body) > MAX_BODY_BYTES:
                return True
            if self.buffered > MAX_BUFFERED_BYTES and len(body) > LARGE_BYTES:
                raise Overloaded
        return False


def unavailable(detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})
