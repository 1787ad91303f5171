"""The first service of docker-compose.yml: it gives each other service a folder with only what that one may know."""

import json
import os
import secrets
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

from coclick.settings import SETTINGS_FILE, Settings
from coclick.utils.files import write_file

RELEASES = "file:///releases"


def write_secrets(folder: Path, home: Path) -> None:
    postgres = _secret("POSTGRES_PASSWORD", folder / "postgres/password")
    redis = _secret("REDIS_PASSWORD", folder / "redis/password")
    token = _secret("SERVING_TOKEN", folder / "server/token")
    escaped = "".join(f"\\x{byte:02x}" for byte in redis.encode())
    write_file(folder / "redis/password.conf", f'requirepass "{escaped}"\n'.encode())

    own = Settings.load(home) if (home / SETTINGS_FILE).exists() else Settings()
    database = f"postgresql://coclick:{quote(postgres, safe='')}@postgres:5432"
    shared = {
        "online_store": os.environ.get("COCLICK_ONLINE_STORE") or f"redis://:{quote(redis, safe='')}@redis:6379/0",
        "storage": {"releases": own.storage.releases or RELEASES},
    }
    pipeline: dict[str, Any] = {"database": f"{database}/coclick", "airflow": {"database": f"{database}/airflow"}}
    pipeline |= {"logs": {"path": "/logs"}} if os.environ.get("SHOP_LOGS") else {}
    server = {
        "serving": own.serving.model_dump(mode="json") | {"token": token},
        "training": own.training.model_dump(mode="json", include={"variants"}, exclude_unset=True),
    }
    for service, settings in {"pipeline": pipeline, "server": server}.items():
        write_file(folder / service / "settings.json", json.dumps(shared | settings).encode())


def _secret(variable: str, path: Path) -> str:
    """The one in .env, else the one from an earlier start, else a new one."""
    value = os.environ.get(variable) or (path.read_text() if path.exists() else secrets.token_hex(16))
    write_file(path, value.encode())
    return value


if __name__ == "__main__":
    write_secrets(Path(sys.argv[1]), Path(os.environ["COCLICK_HOME"]))
