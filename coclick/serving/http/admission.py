"""Shedding load: a few requests are worked on, a few more wait briefly, and the rest are refused at once."""

import asyncio
from contextlib import AsyncExitStack

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coclick.serving.http import metrics
from coclick.serving.http.guard import MAX_BODY_BYTES, TOO_LARGE

# Threads take turns at the interpreter, so more of them would add no work, and would keep the probes waiting.
WORKING, WAITING, MAX_WAIT_SECONDS = 2, 64, 0.5
# A body over this size has a thousand ids or more, and is worked on with no other such.
LARGE_BYTES, LARGE_WAITING = 8000, 4
BUFFERED_BYTES = 16 * MAX_BODY_BYTES


class Overloaded(Exception):
    pass


class Queue:
    def __init__(self, working: int, waiting: int) -> None:
        self._places, self._room = asyncio.Semaphore(working), working + waiting

    async def __aenter__(self) -> None:
        if not self._room:
            raise Overloaded
        self._room -= 1
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                await self._places.acquire()
        except BaseException:
            self._room += 1
            raise

    async def __aexit__(self, *error: object) -> None:
        self._room += 1
        self._places.release()


class Admission:
    """Only POSTs do work. Probes and metrics go straight through."""

    def __init__(self, app: ASGIApp) -> None:
        self.app, self.buffered = app, 0
        self.all, self.large = Queue(WORKING, WAITING), Queue(1, LARGE_WAITING)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self.app(scope, receive, send)
        body, answer = bytearray(), []

        async def whole_body() -> Message:
            return {"type": "http.request", "body": bytes(body)}

        async def keep(message: Message) -> None:
            answer.append(message)

        # A request has no place until all of it is here, and none while its answer is sent: a client may be slow.
        try:
            if not await self._read(receive, body):
                return None
            if len(body) > MAX_BODY_BYTES:
                return await JSONResponse({"detail": TOO_LARGE}, 413)(scope, receive, send)
            async with AsyncExitStack() as places:
                for queue in (self.large, self.all) if len(body) > LARGE_BYTES else (self.all,):
                    await places.enter_async_context(queue)
                await self.app(scope, whole_body, keep)
        except (Overloaded, TimeoutError):
            metrics.SHED.inc()
            await unavailable("The server is at its limit. Try again.")(scope, receive, keep)
        finally:
            self.buffered -= len(body)
        for message in answer:
            await send(message)
        return None

    async def _read(self, receive: Receive, body: bytearray) -> bool:
        """Until the body ends or is too large. False if the client has gone."""
        while (message := await receive())["type"] == "http.request":
            body += message["body"]
            self.buffered += len(message["body"])
            if not message.get("more_body") or len(body) > MAX_BODY_BYTES:
                return True
            if self.buffered > BUFFERED_BYTES and len(body) > LARGE_BYTES:
                raise Overloaded
        return False


def unavailable(detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})
