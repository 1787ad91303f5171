"""For each window: impressions, then each outcome's count and smoothed rate. Feature.labels names them."""

from coclick.feature_types.vector import Vector


class Counter(Vector):
    pass
