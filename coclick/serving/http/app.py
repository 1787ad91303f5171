"""One worker's endpoints. It serves the loaded release while a thread loads the next."""

import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any

import orjson
from fastapi import FastAPI, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import AwareDatetime, BaseModel, Field

from coclick.errors import BadRequest, CoclickError, Unavailable
from coclick.serving.client import MAX_RETRIEVED, Client
from coclick.serving.events import Events, Id, Ids, StrictModel, first_error
from coclick.serving.http import metrics
from coclick.serving.http.admission import Admission, unavailable
from coclick.serving.http.background import BackgroundRefresh
from coclick.serving.http.guard import Guard
from coclick.serving.responses import Lookup, Ranking, ReleaseInfo, Similar
from coclick.spec.limits import MAX_QUERY_LENGTH

# How long a thread may hold the GIL before the event loop, which answers probes and sheds load, gets a turn.
GIL_SWITCH_SECONDS = 0.001

Count = Annotated[int, Field(ge=1, le=MAX_RETRIEVED, strict=True)]


class UserRequest(StrictModel):
    user: Id | None = Field(description="null for a visitor with no id")
    at: AwareDatetime | None = Field(None, description="The time of a request that is being replayed")
    query: Annotated[str, Field(max_length=MAX_QUERY_LENGTH)] | None = None
    request: dict[str, Any] | None = Field(None, description="The page's fields, by name")


class FeaturesRequest(UserRequest):
    items: Ids = Field(default_factory=list)


class ScoringRequest(UserRequest):
    model: Annotated[str, Field(max_length=50)] | None = None
    request_id: Id | None = Field(None, description="The page's id in the logs, for an A/B test's report")


class RankRequest(ScoringRequest):
    items: Ids
    item_fields: dict[str, Any] | None = Field(None, description="By name: a list with one value for each item")
    candidates: Ids | None = Field(None, description="Default: the items")
    explain: bool = False


class RecommendRequest(ScoringRequest):
    count: Count = 20
    exclude: Ids = Field(default_factory=list)
    exclude_clicked: bool = Field(False, description="Also leave out the items of the user's history")


class SimilarRequest(StrictModel):
    item: Id
    count: Count = 20


class EventsResponse(BaseModel):
    stored: int
    shown: bool = Field(description='Whether lookups show live clicks: features.freshness is "realtime"')


class ErrorResponse(BaseModel):
    detail: str


def create_app() -> FastAPI:
    client = Client(patient=True)
    token, refresher = client.settings.serving.token, BackgroundRefresh(client)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        refresher.start()
        # The libraries' objects are never freed, and a GC pass over them would stall a request for 100 ms.
        gc.freeze()
        sys.setswitchinterval(GIL_SWITCH_SECONDS)
        yield
        gc.unfreeze()
        refresher.stop()
        client.flush()

    # The interactive docs would load their scripts from another host.
    app = FastAPI(title="Coclick", version=version("coclick"), lifespan=lifespan, docs_url=None, redoc_url=None)
    # The guard checks the token. This only declares it.
    secured = [Security(HTTPBearer(auto_error=False, description="serving.token, where the server has one"))]
    errors = {"4XX": {"model": ErrorResponse}, 503: {"model": ErrorResponse}}
    options: dict[str, Any] = {"responses": errors, "dependencies": secured}

    @app.post("/v1/features", response_model=Lookup, **options)
    def features(request: FeaturesRequest) -> Response:
        """A request's behaviour, context, two hops of neighbours and item features, all from one release."""
        return _json(client.lookup(**vars(request)))

    @app.post("/v1/rank", response_model=Ranking, **options)
    def rank(request: RankRequest) -> Response:
        """A score for each item, in the order given, with the probabilities of a click and of each outcome."""
        return _json(_counted(client.rank(**vars(request))))

    @app.post("/v1/recommend", response_model=Ranking, **options)
    def recommend(request: RecommendRequest) -> Response:
        """Items for a user, best first: the neighbours of their clicks, then popular items, as a model ranks them."""
        return _json(_counted(client.recommend(**vars(request))))

    @app.post("/v1/similar", response_model=Similar, **options)
    def similar(request: SimilarRequest) -> Response:
        """The items most often clicked with this one, heaviest first."""
        return _json(client.similar(**vars(request)))

    @app.post("/v1/events", **options)
    def events(request: Events) -> EventsResponse:
        """Store live clicks, the pages that they refer to, and new items. If one is invalid, none is stored."""
        client.send(request.events)
        metrics.EVENTS.inc(len(request.events))
        return EventsResponse(stored=len(request.events), shown=client.release_settings().freshness == "realtime")

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """The process is up."""
        return {"status": "ok"}

    @app.get("/readyz", responses={503: {"model": ErrorResponse}})
    async def readiness() -> ReleaseInfo:
        """A release is loaded, and the store answered a moment ago."""
        if not refresher.is_ready or not (release := client.loaded()):
            raise Unavailable("No release can be served. The server's log says why.")
        return release

    @app.get("/metrics", response_class=Response, dependencies=secured)
    async def prometheus() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        is_json = error.errors()[0]["type"] != "json_invalid"
        return _json({"detail": first_error(error.errors()) if is_json else "body: it is not valid JSON"}, 422)

    @app.exception_handler(CoclickError)
    async def rejected(request: Request, error: CoclickError) -> Response:
        return _json({"detail": str(error)}, 422) if isinstance(error, BadRequest) else unavailable(str(error))

    app.add_middleware(Admission)
    app.add_middleware(Guard, token=token.get_secret_value() if token else None)
    app.add_middleware(metrics.RequestMetrics, paths={getattr(route, "path", "") for route in app.routes})
    return app


def _counted(ranking: Ranking) -> Ranking:
    metrics.RANKINGS.labels(ranking.model).inc()
    if ranking.degraded:
        metrics.DEGRADED.inc()
    return ranking


def _json(body: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(body), status, media_type="application/json")
