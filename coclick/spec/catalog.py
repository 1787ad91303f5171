"""A home's tables, features and outcomes: the built-in ones, and those that it declares."""

from collections import Counter
from functools import cached_property

from coclick.errors import CoclickError
from coclick.settings import Settings
from coclick.spec import schemas
from coclick.spec.declarations import declared_features, declared_outcomes
from coclick.spec.declared import counters, entities, samples
from coclick.spec.declared.outcomes import outcome_table
from coclick.spec.declared.sql_features import read_sql_feature
from coclick.spec.features import TIME_FEATURES, Feature
from coclick.spec.tables import DEFAULT_ROW_GROUP_ROWS, STAGES, TABLES, Table, in_build_order

# Not samples or visitors, whose day reads the next one's logs.
VISIBLE_TO_SQL = (
    *schemas.EVENT_LOGS,
    *schemas.ATTRIBUTE_LOGS,
    "bots",
    "pages",
    "behaviour",
    "sessions",
    "neighbors",
    "counts",
)
BUILT_IN_COLUMNS = {*TABLES["samples"].gives, *TABLES["item_features"].gives, *(each.column for each in TIME_FEATURES)}
_catalogs: dict[str, Catalog] = {}


def catalog_of(settings: Settings) -> Catalog:
    """Refuses a wrong declaration."""
    files = {}
    for path in sorted(settings.features_path.glob("[!.]*.sql")):
        try:
            files[f"features/{path.name}"] = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise CoclickError(f"{path} is not UTF-8 text. Save it as UTF-8; nothing was built.") from None
    key = repr(
        (settings.logs, settings.graph.days, settings.features, settings.outcomes, settings.serving.objective, files)
    )
    if key not in _catalogs:
        _catalogs[key] = Catalog(settings, files)
    return _catalogs[key]


class Catalog:
    def __init__(self, settings: Settings, sql_files: dict[str, str]) -> None:
        self.features, self.outcomes = declared_features(settings), declared_outcomes(settings)
        self.outcome_logs = [outcome.log for outcome in self.outcomes if not outcome.column]
        self.schemas = {table: dict(columns) for table, columns in schemas.SCHEMAS.items()}
        for field in (feature for feature in self.features if feature.is_field):
            self.schemas[field.source][field.log_column] = field.sql_type
        for log in ("page_views", "clicks"):
            self.schemas[log] |= {outcome.log_column: "BOOLEAN" for outcome in self.outcomes if outcome.column}
        self.schemas |= dict.fromkeys(self.outcome_logs, schemas.OUTCOME_LOG)

        added = [outcome_table(outcome) for outcome in self.outcomes]
        request_fields = [feature for feature in self.features if feature.is_field and feature.entity == "request"]
        if request_fields or self.counters:
            added.append(samples.page_fields_table(request_fields))
        visible = {table: self.schemas[table] for table in (*VISIBLE_TO_SQL, *self.outcome_logs)}
        visible |= {table.name: table.gives for table in added}
        sources: dict[str, list[Table]] = {entity: [] for entity in entities.KEYS}
        for entity in sources:
            if attributes := [feature for feature in self.features if feature.source == f"{entity}s"]:
                sources[entity].append(entities.attributes_table(entity, attributes))
        for file, text in sql_files.items():
            table, features = read_sql_feature(file, text, visible)
            sources[features[0].entity].append(table)
            self.features += features
        self._require_distinct_names()

        by_user = [counter for counter in self.counters if counter.is_by_user]
        added += [counters.events_table(self.outcomes)] if self.counters else []
        added += [counters.daily_table(counter, self.outcomes) for counter in self.counters]
        added += [counters.window_table(counter) for counter in self.counters if not counter.is_by_user]
        added += [
            *sources["item"],
            *sources["user"],
            entities.extend(TABLES["item_features"], "item", sources["item"], []),
            *(
                entities.extend(TABLES[name], "user", sources["user"], by_user)
                for name in ("user_features", "visitors")
            ),
            samples.extend(TABLES["samples"], [feature for feature in self.features if feature.entity != "item"]),
        ]
        self.tables = in_build_order(TABLES | {table.name: table for table in added})
        self.schemas |= {name: table.gives for name, table in self.tables.items()}

    @property
    def counters(self) -> list[Feature]:
        return [feature for feature in self.features if feature.type == "counter"]

    @cached_property
    def stored_tables(self) -> list[Table]:
        """In build order."""
        return [table for stage in STAGES for table in self.tables.values() if table.stage == stage]

    def schema(self, table: str) -> dict[str, str]:
        """An outcome's log stays in the lake after the outcome is removed from the settings."""
        return schemas.OUTCOME_LOG if table.startswith("log_") else self.schemas[table]

    def row_group_rows(self, table: str) -> int:
        return self.tables[table].row_group_rows if table in self.tables else DEFAULT_ROW_GROUP_ROWS

    def numbered(self, table: str) -> list[str]:
        return self.tables[table].numbered if table in self.tables else []

    def _require_distinct_names(self) -> None:
        uses = Counter(feature.column for feature in self.features)
        for feature in reversed(self.features):
            if feature.column in BUILT_IN_COLUMNS or uses[feature.column] > 1:
                other = "a built-in feature" if feature.column in BUILT_IN_COLUMNS else "another feature"
                origin = feature.origin if feature.source == "sql" else "coclick.toml"
                raise CoclickError(
                    f"{origin} declares {feature.name} for each {feature.entity}, and {other} has that name. "
                    "Rename or remove it; nothing was built."
                )
