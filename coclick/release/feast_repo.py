"""The home's Feast repository. Its paths are relative, so Feast's commands in a copy touch only the copy."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import sqlalchemy as sa
import yaml

from coclick.feature_repo.declared import DECLARED_FILE, Declared
from coclick.model_inputs import ONLINE_MODELS
from coclick.online.base import OnlineStore
from coclick.settings import Settings
from coclick.spec.feature_views import PROJECT, VIEWS
from coclick.storage.database import ledger_url, open_database
from coclick.utils.checksums import Checksum
from coclick.utils.digest import digest
from coclick.utils.files import write_file

PACKAGED_REPO = files("coclick") / "feature_repo"
REGISTRY = "registry.pb"
# With these, a stock Feast client works without Coclick installed.
STOCK_CONFIG = {"provider": "local", "offline_store": {"type": "duckdb"}}


def repository(settings: Settings) -> Path:
    return settings.home / "feature_repo"


def feast_config(store: OnlineStore) -> dict[str, Any]:
    settings = store.settings
    config = yaml.safe_load((PACKAGED_REPO / "feature_store.yaml").read_text(encoding="utf-8"))
    # Feast resolves a SQLite registry's path from the working directory, and a file registry's from the repository.
    url = ledger_url(settings).render_as_string(hide_password=False)
    config["registry"] = {"registry_type": "sql", "path": url} if settings.database else REGISTRY
    config["online_store"] = store.features.feast_config()
    config["offline_store"]["home"] = ".."
    return config


def write_repository(store: OnlineStore, declared: Declared) -> None:
    """Write each file that is missing or out of date."""
    config, folder = feast_config(store), repository(store.settings)
    contents = {
        "feature_store.yaml": yaml.safe_dump(config, sort_keys=False).encode(),
        "online.yaml": yaml.safe_dump(config | STOCK_CONFIG, sort_keys=False).encode(),
        "repo.py": (PACKAGED_REPO / "repo.py").read_bytes(),
        DECLARED_FILE: declared.model_dump_json(indent=2).encode(),
    }
    database = ledger_url(store.settings)
    for name, content in contents.items():
        if not (folder / name).is_file() or (folder / name).read_bytes() != content:
            has_password = name.endswith(".yaml") and (b"password=" in content or bool(database.password))
            write_file(folder / name, content, private=has_password)


def registry_version(store: OnlineStore) -> str:
    """Changes when the registry or the definitions do. It avoids Feast, which takes seconds to import."""
    settings = store.settings
    definitions = repr(VIEWS), ONLINE_MODELS, Declared.read(repository(settings)).model_dump_json()
    if not settings.database:
        path = repository(settings) / REGISTRY
        return digest(definitions, path.is_file() and Checksum.of(path).digest)
    with open_database(settings).connect() as database:
        tables = filter(sa.inspect(database).has_table, ("entities", "feature_views", "feature_services"))
        queries = (sa.text(f"SELECT count(*) FROM {table} WHERE project_id = '{PROJECT}'") for table in tables)
        return digest(definitions, list(map(database.scalar, queries)))
