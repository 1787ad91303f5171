"""Free text, such as a title. Models read its terms."""

import numpy as np
import pyarrow as pa

from coclick.feature_types.categorical import Categorical
from coclick.graph.terms import query_terms


class Text(Categorical):
    max_tokens = 32

    def tokens(self, values: pa.Array) -> tuple[pa.Array, np.ndarray]:
        return query_terms(values)
