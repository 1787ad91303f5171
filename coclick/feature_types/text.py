"""Free text, such as a title. Models read its terms."""

from coclick.feature_types.categorical import Categorical


class Text(Categorical):
    pass
