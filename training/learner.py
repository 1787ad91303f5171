"""One step of learning, and all the state that the next step depends on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adam import adam

from coclick.training.batches import Batch
from coclick.training.model import Model
from coclick.training.ranks import ALONE, Ranks

State = dict[str, Tensor]

# A bias has far to go and few steps to get there; what it leaves unlearned would be put down to the items.
POSITION_SPEED_UP = 10
# The weights that are kept are an average over about this many steps, which steadies the calibration.
AVERAGED_STEPS = 100


class Learner:
    """Row-wise AdaGrad for the embeddings, and fused Adam for the rest."""

    def __init__(self, model: Model, ranks: Ranks = ALONE) -> None:
        self.model, self.settings, self.ranks = model, model.card.training, ranks
        self.weights = dict(model.network.named_parameters())
        self.moments = {
            name: {"mean": torch.zeros_like(weight), "square": torch.zeros_like(weight), "steps": weight.new_zeros(())}
            for name, weight in self.weights.items()
        }
        self.averages = {name: weight.detach().clone() for name, weight in self.weights.items()}
        self.steps = torch.zeros((), dtype=torch.int64)
        self.bf16 = model.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def learn(self, batch: Batch, counts: bool = True) -> None:
        """A rank with no share of a batch still takes the others' step, with a batch that does not count."""
        with torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.bf16):
            vectors = self.model.vectors(batch)
            logits = self.model.network(batch, vectors) + batch.time_terms[:, None]
            auxiliary = self.model.network.auxiliary_loss(batch, vectors)
        # Each kept negative stands for those that were dropped, so the probabilities stay true.
        weights = (batch.targets != 0) * torch.where(batch.labels > 0, 1, 1 / self.settings.negatives)
        loss = F.binary_cross_entropy_with_logits(logits.float(), batch.labels, weights, reduction="sum")
        ((loss + auxiliary) * counts).backward()
        with torch.no_grad():
            self.ranks.add_up([weight.grad for weight in self.weights.values() if weight.grad is not None])
            rate = self.settings.learning_rate
            self._adam([name for name in self.weights if name != "position_bias"], rate)
            self._adam(["position_bias"], rate * POSITION_SPEED_UP)
            self.model.embeddings.step(self.settings.embedding_learning_rate, self.ranks)
            self.steps += 1
            share = max(1 / AVERAGED_STEPS, 4 / (int(self.steps) + 3))
            torch._foreach_lerp_(list(self.averages.values()), list(self.weights.values()), share)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Let the model be its averaged self."""
        self._swap_averages()
        try:
            yield
        finally:
            self._swap_averages()

    def optimiser_state(self) -> State:
        return {f"adam.{name}.{part}": value for name, parts in self.moments.items() for part, value in parts.items()}

    def state(self) -> State:
        """The tensors themselves, not copies."""
        averages = {f"average.{name}": value for name, value in self.averages.items()}
        return self.model.state_dict() | self.optimiser_state() | averages | {"steps": self.steps}

    def restore(self, saved: State) -> None:
        own = self.state()
        for name, value in saved.items():
            own[name].copy_(value)

    def _adam(self, names: list[str], rate: float) -> None:
        # The function, since the Adam class imports torch's compiler, which takes seconds.
        gradients = {name: gradient for name in names if (gradient := self.weights[name].grad) is not None}
        weights: list[Tensor] = [self.weights[name] for name in gradients]
        means, squares, steps = (
            [self.moments[name][part] for name in gradients] for part in ("mean", "square", "steps")
        )
        adam(
            weights, list(gradients.values()), means, squares, [], steps, fused=True,
            lr=rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False,
        )  # fmt: skip
        for weight in weights:
            weight.grad = None

    def _swap_averages(self) -> None:
        for name, weight in self.weights.items():
            weight.data, self.averages[name] = self.averages[name], weight.data
