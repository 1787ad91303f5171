"""Real tables of each kind, with the same few operations. Rows are dicts, and `n` numbers them."""

import base64
import json
import struct
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pyroaring
import sqlalchemy as sa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.typedef import Record

from coclick.ingest.sources.iceberg import THROUGH_FSSPEC

SCHEMA = pa.schema(
    {
        "n": pa.int64(),
        "user_id": pa.string(),
        "item_id": pa.string(),
        "event_time": pa.timestamp("us", "UTC"),
        "query": pa.string(),
    }
)


class Delta:
    def __init__(self, path, **options):
        self.path, self.options, self.settings = str(path), options, {}

    @property
    def table(self):
        return deltalake.DeltaTable(self.path, storage_options=self.options.get("storage_options"))

    def append(self, rows):
        deltalake.write_deltalake(self.path, pa.Table.from_pylist(rows, SCHEMA), mode="append", **self.options)

    def delete(self, numbers):
        self.table.delete(f"n IN ({', '.join(map(str, numbers))})")

    def add_deletion_vector(self, ordinals):
        """Delete rows of the last file added, as Spark does. The library reads such vectors, but writes none."""
        commits = sorted(Path(self.path, "_delta_log").glob("*.json"))
        *_, added = (
            json.loads(line)["add"] for line in commits[-1].read_text().splitlines() if line.startswith('{"add"')
        )
        bitmap = struct.pack("<i", 1681511377) + pyroaring.BitMap64(ordinals).serialize()
        text = base64.z85encode(bitmap + bytes(-len(bitmap) % 4)).decode()
        vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": len(ordinals)}
        actions = [{"remove": added | {"deletionTimestamp": 1}}, {"add": added | {"deletionVector": vector}}]
        commits[0].with_name(f"{len(commits):020}.json").write_text("\n".join(map(json.dumps, actions)))
        return Path(self.path, unquote(added["path"]))

    def update(self, row):
        self.table.update(new_values={"query": row["query"]}, predicate=f"n = {row['n']}")

    def compact(self):
        self.table.optimize.compact()


class Iceberg:
    def __init__(self, path, url=None):
        self.uri, self.settings = f"sqlite:///{path.parent.parent}/catalog.db", {}
        catalog = SqlCatalog("shop", uri=self.uri, warehouse=str(path.parent), **THROUGH_FSSPEC)
        catalog.create_namespace("logs")
        self.table = catalog.create_table("logs.clicks", SCHEMA, location=url or str(path))

    def append(self, rows):
        self.table.append(pa.Table.from_pylist(rows, SCHEMA))

    def delete(self, numbers):
        self.table.delete(f"n IN ({', '.join(map(str, numbers))})")

    def add_position_deletes(self, positions):
        """Delete rows of the only data file, as Spark does. The library reads such files, but writes none."""
        (task,) = self.table.scan().plan_files()
        path = f"{self.table.location()}/data/deletes.parquet"
        pq.write_table(pa.table({"file_path": [task.file.file_path] * len(positions), "pos": positions}), path)
        deletes = DataFile.from_args(
            content=DataFileContent.POSITION_DELETES, file_path=path, file_format=FileFormat.PARQUET,
            partition=Record(), record_count=len(positions), file_size_in_bytes=Path(path).stat().st_size,
        )  # fmt: skip
        with (
            patch.object(ManifestWriterV2, "content", return_value=ManifestContent.DELETES),
            self.table.transaction() as transaction,
            transaction.update_snapshot().fast_append() as snapshot,
        ):
            snapshot.append_data_file(deletes)

    def update(self, row):
        self.table.overwrite(pa.Table.from_pylist([row], SCHEMA), f"n = {row['n']}")

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())


class Database:
    def __init__(self, url):
        self.engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
        texts = [sa.Column(name, sa.Text) for name in ("user_id", "item_id", "query")]
        time = sa.Column("event_time", sa.DateTime(timezone=True))
        self.table = sa.Table("Clicks", sa.MetaData(), sa.Column("n", sa.Integer), time, *texts)
        self.table.create(self.engine)
        self.settings = {"logs__database": url, "logs__clicks__table": "Clicks"}

    def run(self, *statement):
        with self.engine.begin() as connection:
            connection.execute(*statement)

    def append(self, rows):
        self.run(self.table.insert(), rows)

    def delete(self, numbers):
        self.run(self.table.delete().where(self.table.c.n.in_(numbers)))

    def update(self, row):
        self.run(self.table.update().where(self.table.c.n == row["n"]).values(row))

    def compact(self):
        self.run(self.table.update().values(n=self.table.c.n))
