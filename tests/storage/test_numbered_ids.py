import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from coclick.engines.sql import scan_query
from coclick.utils.arrow import MAX_DICT_LOOKUPS, Index
from coclick.utils.numbered_ids import IDS, number_ids, read_ids, with_ids

SCHEMA = {"page": "BIGINT", "history": "VARCHAR[]", "context": "VARCHAR[][]"}
ARROW = pa.schema({"page": pa.int64(), "history": pa.list_(pa.string()), "context": pa.list_(pa.list_(pa.string()))})
LISTS = ["history", "context"]
ids = st.lists(st.sampled_from(["a", "007", "7", "é", "it's", ""]), max_size=4)


@given(st.lists(st.tuples(st.none() | ids, st.lists(ids, max_size=3)), max_size=8), st.integers(1, 4))
def test_numbered_ids_read_back_as_they_were_in_arrow_and_in_sql(tmp_path_factory, pages, row_group_rows):
    text, numbered = (tmp_path_factory.mktemp("ids") / f"{name}.parquet" for name in ("text", "numbered"))
    rows = [dict(zip(SCHEMA, (number, *page), strict=True)) for number, page in enumerate(pages)]
    pq.write_table(pa.Table.from_pylist(rows, ARROW), text, row_group_size=row_group_rows)
    number_ids(text, numbered, LISTS)
    stored = pq.read_table(numbered).drop_columns(IDS)
    assert stored["history"].type.value_type == pa.int32()
    assert with_ids(stored, LISTS, read_ids(numbered)).to_pylist() == rows
    both = duckdb.sql(f"SELECT * EXCLUDE day FROM ({scan_query(SCHEMA, [text, numbered], LISTS)}) ORDER BY page")
    assert both.to_arrow_table().to_pylist() == [row for row in rows for _ in range(2)]


@given(st.integers(0, 1500), st.lists(st.none() | st.integers(0, 2000).map(str), min_size=1, max_size=20))
def test_an_index_finds_texts_and_dictionaries_as_a_dict_does(size, texts):
    index, texts = Index(list(map(str, range(size)))), texts * (MAX_DICT_LOOKUPS // len(texts) + 1)
    expected = [int(text) if text and int(text) < size else -1 for text in texts]
    encoded = pa.array(texts, pa.string()).dictionary_encode()
    for column in (encoded, encoded, encoded.cast(pa.string())):
        assert index.find(column).tolist() == expected
