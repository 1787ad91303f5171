"""Uvicorn's HTTP protocol, plus the deadlines it lacks: for receiving a request, and for sending a response."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

DEADLINE_SECONDS = 5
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
        self._deadlines["request"] = self.loop.call_later(DEADLINE_SECONDS, self._time_out)

    def on_message_complete(self) -> None:
        self._cancel("request")
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._deadlines["response"] = self.loop.call_later(DEADLINE_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        self._cancel("response")
        super().resume_writing()

    def _time_out(self) -> None:
        has_responded = self.cycle and self.cycle.scope is self.scope and self.cycle.response_started
        if not has_responded and not self.transport.is_closing():
            self.transport.write(TIMED_OUT)
        self.transport.close()

    def _cancel(self, name: str) -> None:
        if deadline := self._deadlines.pop(name, None):
            deadline.cancel()
