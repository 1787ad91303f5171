"""Deep Feedback Network (Xie et al., 2020): what was clicked, and what was skipped. The logs have no dislikes."""

from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.data.dense_features import ROW_FEATURES
from coclick.training.encoding import take
from coclick.training.models.base import CtrNetwork, Vectors
from coclick.training.models.parts import TargetAttention, bi_interaction


class DFN(CtrNetwork):
    row_vectors = 4

    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.over_clicked, self.over_unclicked, self.across = (TargetAttention(config) for _ in range(3))
        self.wide = nn.Linear(ROW_FEATURES, 1, bias=False)
        self.fm = nn.Linear(config.width, 1, bias=False)

    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        shown = batch.earlier_items.flatten(1)
        unclicked = take(x.items, shown), (shown != 0) & ~batch.earlier_clicks.flatten(1)
        liked = self.over_clicked(x.targets, take(x.items, batch.history), batch.history != 0)
        return [liked, self.over_unclicked(x.targets, *unclicked), self.across(liked, *unclicked)]

    def score(self, batch: Batch, x: Vectors) -> Tensor:
        per_page, per_row = [x.query, x.user], [x.targets, *self.interests(batch, x)]
        pairs = bi_interaction([*per_row, *(field[:, None] for field in per_page)])
        return self.predict(batch, per_page, per_row) + (
            self.wide(batch.row_features[..., :ROW_FEATURES]) + self.fm(pairs)
        ).squeeze(2)
