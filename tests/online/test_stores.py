"""What every online store must do, and that a new one is a single file."""

import pyarrow as pa
import pytest

from coclick import Client, CoclickError
from coclick.online import open_store, stores
from coclick.online.base import POINTER_KEY, Rows
from coclick.pipeline.steps import rollback

NEW_STORE = """
from collections import Counter

from coclick.online.base import POINTER_KEY, USER_KEYS, KeyValueStore, OnlineStore
from coclick.online.feast_encoding import entity_id_of, key_prefix
from coclick.online.stores.sqlite import SqliteLiveClicks, SqliteRequestLog

rows_by_key, counts = {}, Counter()


def connect(settings, timeout):
    events = SqliteLiveClicks(settings, timeout), SqliteRequestLog(settings, timeout)
    return OnlineStore(settings, "memory://test", Features(), *events)


class Features(KeyValueStore):
    def feast_config(self):
        return {"type": "sqlite", "path": "unused.db"}

    def read(self, user_key, views):
        return rows_by_key.get(user_key, {}), rows_by_key.get(POINTER_KEY, {}).get("manifest")

    def write(self, batches):
        for rows in batches:
            counts.update({rows.generation: len(rows.keys)} if rows.generation else {})
            for columns in rows.values.values():
                for name, column in columns.items():
                    for key, value in zip(rows.keys.to_pylist(), column.to_pylist()):
                        rows_by_key.setdefault(key, {})[name] = value

    def write_pointer(self, pointer, generation, min_rows, confirm):
        if is_complete := counts.get(generation, -1) >= min_rows:
            self.write([pointer])
        return is_complete

    def row_counts(self):
        return dict(counts)

    def delete_generation(self, generation):
        del counts[generation]
        for key in [key for key in rows_by_key if generation.encode() in key]:
            del rows_by_key[key]

    def delete(self, view, keys):
        raise NotImplementedError

    def delete_users(self, users):
        prefix = key_prefix(USER_KEYS)
        for key in [key for key in rows_by_key if key.startswith(prefix) and entity_id_of(key, prefix) in users]:
            del rows_by_key[key]
"""


def test_a_new_store_is_one_file(home, tmp_path, monkeypatch):
    (tmp_path / "memory.py").write_text(NEW_STORE)
    monkeypatch.setattr(stores, "__path__", [*stores.__path__, str(tmp_path)])
    home.configure(online_store="memory://test", features__freshness="realtime").write_day(1)
    home.run("publish").write_day(2, items="CDE")
    client = Client(home.run("publish").path)
    assert client.lookup("u0").history == ["D", "C", "B", "A"]
    rollback(home.settings)
    client.click("u0", "Z")
    assert client.lookup("u0").history == ["Z", "B", "A"]


@pytest.mark.parametrize("url", ["sqlite://host", "memcached://:secret@host", "redis://:secret@host/name"])
def test_an_unknown_store_is_named_without_its_password(home, url):
    with pytest.raises(CoclickError, match="Bad setting online_store") as error:
        open_store(home.configure(online_store=url).settings)
    assert "secret" not in str(error.value)


def test_the_pointer_moves_only_to_a_complete_generation(home, each_store):
    home.write_day(1)
    store = open_store(home.run("publish").settings)
    live, pointer = store.pointer(), Rows(pa.array([POINTER_KEY]), {"release": {"manifest": pa.array([b"new"])}})
    assert not store.features.write_pointer(pointer, "g", 0, bool)
    store.features.write([Rows.empty("g")])
    assert not store.features.write_pointer(pointer, "g", 1, bool) and store.pointer() == live
    assert store.features.write_pointer(pointer, "g", 0, bool) and store.pointer() == b"new"
    store.features.delete_generation("g")
    assert "g" not in store.features.row_counts()


def test_live_clicks_are_kept_once_newest_first_until_they_expire(home, each_store):
    clicks = open_store(home.settings).clicks
    clicks.add([("u", time, b"%d" % time) for time in (1, 2, 3, 3, 4)] + [("v", 1, b"other")], keep=3)
    assert (clicks.latest("u", 9, 9), clicks.latest("u", 4, 1)) == ([b"4", b"3", b"2"], [b"3"])
    clicks.delete_users(["v"])
    assert clicks.latest("v", 9, 9) == []
    clicks.expire(before=4)
    assert clicks.latest("u", 9, 9) == [b"4"]


def test_a_logged_batch_stays_until_its_reader_asks_for_more(home, each_store):
    log = open_store(home.settings).request_log
    assert list(log.drain(2)) == []
    for batch in (b"a", b"b", b"c"):
        log.append(batch)
    assert next(log.drain(2)) == [b"a", b"b"]
    assert list(log.drain(2)) == [[b"a", b"b"], [b"c"]]
    assert list(log.drain(2)) == []
