"""Free text, such as a title. Models read its terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.feature_types.categorical import Categorical
from coclick.graph.terms import query_terms, terms_of


class Text(Categorical):
    max_tokens = 32

    def tokens(self, values: pa.Array) -> tuple[pa.Array, np.ndarray]:
        return query_terms(values)

    def request_tokens(self, values: Sequence[Any], arrow_type: pa.DataType) -> list[list[Any]]:
        return [terms_of(value or "") for value in values]
