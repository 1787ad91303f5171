"""Uvicorn's HTTP, with the deadlines that it lacks: on a request's arrival, and on a client that does not read."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

CLIENT_SECONDS = 5
TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class DeadlineProtocol(HttpToolsProtocol):
    _deadlines: dict[str, asyncio.TimerHandle]

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        # A pool may open a connection long before it has a request for it.
        self._deadlines = {"request": self.loop.call_later(self.timeout_keep_alive, transport.close)}

    def connection_lost(self, exc: Exception | None) -> None:
        for name in list(self._deadlines):
            self._cancel(name)
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._cancel("request")
        self._deadlines["request"] = self.loop.call_later(CLIENT_SECONDS, self._time_out)

    def on_message_complete(self) -> None:
        self._cancel("request")
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._deadlines["answer"] = self.loop.call_later(CLIENT_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        self._cancel("answer")
        super().resume_writing()

    def _time_out(self) -> None:
        is_answered = self.cycle and self.cycle.scope is self.scope and self.cycle.response_started
        if not is_answered and not self.transport.is_closing():
            self.transport.write(TIMED_OUT)
        self.transport.close()

    def _cancel(self, name: str) -> None:
        if deadline := self._deadlines.pop(name, None):
            deadline.cancel()
