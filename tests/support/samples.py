import pyarrow as pa
import pyarrow.parquet as pq

from coclick.spec.schemas import SCHEMAS, arrow_type
from coclick.training.data.samples import ITEM_LISTS
from coclick.utils.numbered_ids import IDS, read_ids, with_ids


def read_with_text_ids(path):
    """A file of samples or of items, with text where it has numbers for ids."""
    table = pq.read_table(path)
    if IDS not in table.column_names:
        return table
    table = with_ids(table.drop_columns(IDS), ITEM_LISTS, read_ids(path))
    types = {name: arrow_type(kind) for name, kind in SCHEMAS["samples"].items() if name in ITEM_LISTS}
    return table.cast(pa.schema([field.with_type(types.get(field.name, field.type)) for field in table.schema]))
