"""The report as one self-contained HTML page."""

from jinja2 import Environment, PackageLoader

from coclick.monitoring.quality import stored_quality
from coclick.monitoring.status import status
from coclick.onboarding.simulation import SIMULATED_NOTE
from coclick.release.manifest import live_release
from coclick.report import overview, sections
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.storage.records import TrainingRun, now

TEMPLATES = Environment(
    loader=PackageLoader("coclick.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def render(settings: Settings, item: str | None = None, request: str | None = None) -> str:
    lake, release, state = Lake(settings), live_release(settings), status(settings)
    runs = sorted(lake.ledger.all(TrainingRun), key=lambda run: (run.day, run.trained_at))
    quality = stored_quality(lake)
    return TEMPLATES.get_template("page.html").render(
        name=settings.home.name,
        written_at=now(),
        is_simulated=not isinstance(settings.logs_path, str) and settings.exists_in_logs(SIMULATED_NOTE),
        release=release,
        answering=state["answering"],
        answer=overview.answer(quality, runs, release, state["answering"]),
        attention=overview.needs_attention(settings, state),
        quality=sections.live_quality(lake, quality),
        importance=sections.importance(lake, release),
        days=state["days"][-sections.SHOWN_DAYS :],
        outcome_logs={each.log: each.name for each in lake.catalog.outcomes if each.log in state["outcome_logs"]}
        if state["outcome_logs"]
        else {},
        features=sections.features(lake, release),
        graph=sections.graph_health(lake),
        neighborhood=sections.neighborhood(lake, item),
        metrics=sections.metrics_over_days(runs),
        verdicts=[sections.verdict(run) for run in {run.model: run for run in runs}.values()],
        serving=sections.serving(lake),
        experiments=sections.experiments(lake),
        prediction=sections.prediction(lake, release, request),
    )
