"""Homes for tests to work in."""

import csv
import hashlib
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date
from pathlib import Path

import redis

from coclick.monitoring.status import status
from coclick.pipeline import steps
from coclick.pipeline.plan import Plan
from coclick.settings import Settings
from coclick.storage.lake import Lake
from coclick.tables.query import query_lake

EXAMPLE = Path(__file__).parents[1] / "example"
PROGRAMS = Path(sys.executable).parent


def march(day):
    return date(2026, 3, day)


class Home:
    def __init__(self, path):
        self.path = path
        self.logs = path / "logs"
        self.logs.mkdir(parents=True, exist_ok=True)
        (path / "coclick.toml").touch()

    def configure(self, **values):
        """Replace the settings. `graph__days=7` is graph.days = 7."""
        lines = [f"{key.replace('__', '.')} = {json.dumps(value, default=str)}" for key, value in values.items()]
        (self.path / "coclick.toml").write_text("\n".join(lines))
        return self

    @property
    def settings(self):
        return Settings.load(self.path)

    def with_example(self):
        shutil.copytree(EXAMPLE / "logs", self.logs, dirs_exist_ok=True)
        return self

    def copy(self, path):
        shutil.copytree(self.path, path)
        return Home(path)

    def copy_unserved(self, path):
        """Without the requests that other tests have sent to this home, of which a random few are logged."""
        shutil.copytree(self.path, path, ignore=shutil.ignore_patterns("events.db*"))
        return Home(path)

    def write(self, name, content):
        path = self.logs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def write_csv(self, name, header, rows):
        with self.write(name, "").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header.split(","), *rows])

    def write_day(self, day, pages=3, items="ABC"):
        """A day of March on which each user sees the items and clicks the first two."""
        stamp = f"{march(day)}T10:00"
        views = [
            (f"r{day}-{page}", f"u{page}", f"{stamp}:00Z", item, position)
            for page in range(pages)
            for position, item in enumerate(items, 1)
        ]
        clicks = [(request, user, f"{stamp}:0{rank}Z", item) for request, user, _, item, rank in views if rank <= 2]
        self.write_csv(f"page_views/{march(day)}.csv", "request_id,user_id,event_time,item_id,position", views)
        self.write_csv(f"clicks/{march(day)}.csv", "request_id,user_id,event_time,item_id", clicks)

    def ingest(self):
        return steps.ingest(self.settings, [])

    def run(self, until="features", **options):
        Plan(self.settings, until=until, **options).run()
        return self

    def status(self):
        return status(self.settings)

    def sql(self, query):
        return query_lake(self.settings, query).to_pylist(maps_as_pydicts="strict")

    def rows(self, query):
        return [tuple(row.values()) for row in self.sql(query)]

    def versions(self):
        return self._partitions("version")

    def online_keys(self):
        """The keys of the entities in the online store, read without Coclick."""
        if url := self.settings.online_store:
            return set(redis.Redis.from_url(url.get_secret_value()).keys("*generation*"))
        tables = " UNION ".join(f"SELECT entity_key FROM coclick_{view}" for view in ("user_profile", "item_profile"))
        with closing(sqlite3.connect(self.path / "online.db")) as store:
            return {key for (key,) in store.execute(tables)}

    def build_times(self):
        return self._partitions("built_at")

    def stored(self):
        """The SHA-256 of each file that the home stores."""
        return {
            path.relative_to(self.path).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in self.path.rglob("*")
            if path.is_file()
            and not path.is_relative_to(self.logs)
            and not path.name.endswith(("-shm", "-wal"))
            and path.parent.name not in ("locks", "__pycache__")
        }

    def start(self, *arguments):
        command = [PROGRAMS / "coclick", *arguments, "--home", self.path]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def _partitions(self, field):
        tables = Lake(self.settings).partitions
        return {(table, day.day): getattr(record, field) for table in tables for day, record in tables[table].items()}
