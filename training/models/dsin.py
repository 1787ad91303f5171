"""Deep Session Interest Network (Feng et al., 2019): self-attention within sessions, and a BiLSTM across them."""

import torch
from torch import Tensor, nn

from coclick.settings.learning import Network
from coclick.training.batches import Batch
from coclick.training.data.dense_features import SESSION_GAP
from coclick.training.encoding import take
from coclick.training.models.base import CtrNetwork, Vectors
from coclick.training.models.parts import SelfAttention, TargetAttention, masked_mean, reverse

SESSIONS = 10


class DSIN(CtrNetwork):
    row_vectors = 3

    def __init__(self, config: Network) -> None:
        super().__init__(config)
        self.session_bias = nn.Parameter(torch.zeros(SESSIONS, config.width))
        self.within = SelfAttention(config.width)
        self.backward, self.onward = (nn.LSTM(config.width, config.width, batch_first=True) for _ in range(2))
        self.over_sessions, self.over_states = TargetAttention(config), TargetAttention(config)

    def interests(self, batch: Batch, x: Vectors) -> list[Tensor]:
        # Sessions are numbered from the newest, and the last takes all that are older.
        gaps = batch.ages - torch.cat([batch.ages[:, :1], batch.ages[:, :-1]], dim=1) > SESSION_GAP
        session, is_click = gaps.long().cumsum(1).clamp(max=SESSIONS - 1), (batch.history != 0)[:, None]
        clicks = take(x.items, batch.history) + take(self.session_bias, session)
        clicks = self.within(clicks, (session[:, :, None] == session[:, None]) & is_click)

        members = (torch.arange(SESSIONS, device=session.device)[:, None] == session[:, None]) & is_click
        sessions, mask = masked_mean(clicks[:, None], members), members.any(2)
        states = self.backward(sessions)[0] + reverse(self.onward(reverse(sessions, mask))[0], mask)
        return [self.over_sessions(x.targets, sessions, mask), self.over_states(x.targets, states, mask)]
