"""One worker's endpoints. It serves the release that it has while a thread loads the next."""

import gc
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any

import orjson
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import AwareDatetime, BaseModel, Field

from coclick.errors import BadRequest, CoclickError, Unavailable
from coclick.limits import MAX_QUERY_LENGTH
from coclick.server import metrics
from coclick.server.guard import Guard
from coclick.serving.answers import Lookup, Ranking, ReleaseInfo
from coclick.serving.client import Client
from coclick.serving.events import Events, Id, Ids, Strict, first_fault

log = logging.getLogger("uvicorn.error")

REFRESH_SECONDS = 0.25


class FeaturesRequest(Strict):
    user: Id | None = Field(description="null for a visitor with no id")
    items: Ids = Field(default_factory=list)
    at: AwareDatetime | None = Field(None, description="The time of a request that is being replayed")


class RankRequest(FeaturesRequest):
    items: Ids
    query: Annotated[str, Field(max_length=MAX_QUERY_LENGTH)] | None = None
    candidates: Ids | None = Field(None, description="Default: the items")
    model: Annotated[str, Field(max_length=50)] | None = None
    request_id: Id | None = Field(None, description="The page's id in the logs, for an A/B test's report")
    explain: bool = False


class Stored(BaseModel):
    stored: int
    shown: bool = Field(description='Whether lookups show live clicks: features.freshness is "realtime"')


class Fault(BaseModel):
    detail: str


def create_app() -> FastAPI:
    client = Client(patient=True)
    token = client.settings.serving.token

    @asynccontextmanager
    async def following(app: FastAPI) -> AsyncIterator[None]:
        stop, trouble = threading.Event(), _refresh(client)
        # The libraries' objects never die, and going through them would stall a request for a tenth of a second.
        gc.freeze()

        def follow(trouble: str | None) -> None:
            while not stop.wait(REFRESH_SECONDS):
                trouble = _refresh(client, trouble)

        threading.Thread(target=follow, args=[trouble], daemon=True).start()
        yield
        stop.set()
        client.flush()

    # The interactive pages would load their scripts from another host.
    app = FastAPI(title="Coclick", version=version("coclick"), lifespan=following, docs_url=None, redoc_url=None)
    api: dict[str, Any] = {
        "responses": {"4XX": {"model": Fault}, 503: {"model": Fault}},
        "dependencies": [Depends(HTTPBearer())] if token else [],
    }

    @app.post("/v1/features", response_model=Lookup, **api)
    def features(request: FeaturesRequest) -> Response:
        """A request's behaviour, context, two hops of neighbours and item features, all from one release."""
        return _json(client.lookup(**vars(request)))

    @app.post("/v1/rank", response_model=Ranking, **api)
    def rank(request: RankRequest) -> Response:
        """A click probability for each item, in the order given."""
        ranking = client.rank(**vars(request))
        metrics.RANKINGS.labels(ranking.model).inc()
        return _json(ranking)

    @app.post("/v1/events", **api)
    def events(request: Events) -> Stored:
        """Store live clicks, and the pages that they name. If one is wrong, none is stored."""
        client.send(request.events)
        metrics.EVENTS.inc(len(request.events))
        return Stored(stored=len(request.events), shown=client.settings.features.freshness == "realtime")

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """The process is up."""
        return {"status": "ok"}

    @app.get("/readyz", responses={503: {"model": Fault}})
    def readiness() -> ReleaseInfo:
        """A release is loaded, and the store answers."""
        try:
            return client.ready()
        except CoclickError:
            raise Unavailable("No release can be served. The server's log says why.") from None

    @app.get("/metrics", response_class=Response)
    def prometheus() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        is_json = error.errors()[0]["type"] != "json_invalid"
        return _json({"detail": first_fault(error.errors()) if is_json else "body: it is not valid JSON"}, 422)

    @app.exception_handler(CoclickError)
    async def refused(request: Request, error: CoclickError) -> Response:
        return _json({"detail": str(error)}, 422 if isinstance(error, BadRequest) else 503)

    app.add_middleware(Guard, token=token.get_secret_value() if token else None)
    app.add_middleware(metrics.Measured, paths={getattr(route, "path", "") for route in app.routes})
    return app


def _json(answer: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(answer), status, media_type="application/json")


def _refresh(client: Client, known_trouble: str | None = None) -> str | None:
    """Load the live release if it is new. Gives what went wrong, which is logged once and not four times a second."""
    try:
        metrics.RELEASE_AGE.set(client.refresh().age_seconds)
    except Exception as error:
        metrics.REFRESH_FAILURES.inc()
        if str(error) != known_trouble:
            log.warning("%s", error, exc_info=not isinstance(error, CoclickError))
        return str(error)
    return None
