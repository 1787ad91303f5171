"""docker-compose.yml and its secrets. test_dags.py runs its services."""

import json
import shutil
import subprocess

from coclick.pipeline.compose_secrets import write_secrets
from coclick.settings import Settings
from tests.support.programs import require
from tests.support.stack import COMPOSE_FILE


def services(folder):
    shutil.copy(COMPOSE_FILE, folder)
    command = [require("docker-compose"), "--profile", "gpu", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=folder))["services"]


def test_it_needs_no_file_binds_only_loopback_and_keeps_the_home_from_the_server(tmp_path):
    assert {port["host_ip"] for each in services(tmp_path).values() for port in each.get("ports", [])} == {"127.0.0.1"}
    (tmp_path / ".env").write_text("SHOP_HOME=/srv/shop\nPOSTGRES_PASSWORD=s3cret\nAWS_PROFILE=shop")
    named = services(tmp_path)
    assert named["airflow"]["environment"]["AWS_PROFILE"] == "shop"
    assert named["airflow-gpu"]["environment"] == named["airflow"]["environment"] | {"COCLICK_TRAINING__DEVICE": "cuda"}
    assert "s3cret" not in str(named["server"])
    assert [(each["source"], each["read_only"]) for each in named["server"]["volumes"]] == [
        ("releases", True),
        ("server-secrets", True),
    ]


def test_secrets_are_generated_once_and_the_server_gets_only_its_own(home, tmp_path, monkeypatch):
    def read(folder):
        write_secrets(folder, home.path)
        return {str(path.relative_to(folder)): path.read_text() for path in folder.glob("*/*")}

    home.configure(training__variants__wide__model="gin", serving__model="wide", logs__database="sqlite:////s3cret")
    first, other = read(tmp_path / "a"), read(tmp_path / "b")
    assert read(tmp_path / "a") == first and not set(first.values()) & set(other.values())
    assert all(secret not in first["server/settings.json"] for secret in (first["postgres/password"], "s3cret"))

    monkeypatch.setenv("SERVING_TOKEN", token := "a token of my own $HOME")
    read(tmp_path / "a")
    monkeypatch.setenv("COCLICK_EXTRA_SETTINGS", str(tmp_path / "a/server/settings.json"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    serving = Settings.for_serving(tmp_path).serving
    assert (serving.model, serving.token.get_secret_value()) == ("wide", token)
