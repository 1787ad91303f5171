"""One training step, and all the state that the next step depends on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.swa_utils import AveragedModel

from coclick.training.batches import Batch, is_positive
from coclick.training.distributed import SINGLE_PROCESS, ProcessGroup
from coclick.training.model import Model
from coclick.training.models.base import CtrNetwork, Vectors

State = dict[str, Tensor]

# The position bias must move far in few steps. Whatever it fails to learn is attributed to the items.
POSITION_RATE_FACTOR = 10
FAST_WEIGHTS = ("position_bias", "click_weights")
# The saved weights are a moving average over about this many steps, which steadies the calibration.
AVERAGED_STEPS = 100


class Loss(nn.Module):
    """Summed over a batch's rows. It is a module so that DistributedDataParallel sees every use of a weight."""

    def __init__(self, network: CtrNetwork, negative_share: float) -> None:
        super().__init__()
        self.network, self.negative_share = network, negative_share

    def forward(self, batch: Batch, vectors: Vectors) -> Tensor:
        logits = self.network.logits(batch, vectors).float()
        # Upweight the kept negatives to make up for the dropped ones, so the probabilities stay calibrated.
        weights = (batch.targets != 0) * torch.where(is_positive(batch), 1, 1 / self.negative_share)
        clicks = logits[0] + batch.time_terms[:, None]
        loss = _cross_entropy(clicks, batch.labels, weights)
        if len(logits) > 1:
            loss = loss + _cross_entropy(logits[1:], batch.outcome_labels.movedim(2, 0), weights)
        return loss + self.network.auxiliary_loss(batch, vectors)


class Optimizer:
    """Row-wise AdaGrad for the embeddings, and fused Adam for the dense weights."""

    def __init__(self, model: Model, group: ProcessGroup = SINGLE_PROCESS) -> None:
        self.model, self.settings, self.group = model, model.card.training, group
        self.loss = group.data_parallel(Loss(model.network, self.settings.negatives))
        self.average = AveragedModel(model.network, multi_avg_fn=_moving_average)
        self.weights = dict(model.network.named_parameters())
        self.moments = {
            name: {"mean": torch.zeros_like(weight), "square": torch.zeros_like(weight), "steps": weight.new_zeros(())}
            for name, weight in self.weights.items()
        }
        self.field_needs = [torch.from_numpy(needs).to(model.device) for needs in model.encoder.inputs.field_needs()]
        self.bf16 = model.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def step(self, batch: Batch, is_counted: bool = True) -> None:
        """A rank with an empty shard must still join the step, so it passes a batch that is not counted."""
        batch = replace(batch, inputs=batch.inputs.drop_fields(self.field_needs))
        with torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.bf16):
            loss = self.loss(batch, self.model.vectors(batch))
        (loss * is_counted).backward()
        with torch.no_grad():
            rate = self.settings.learning_rate
            self._adam([name for name in self.weights if not name.endswith(FAST_WEIGHTS)], rate)
            self._adam([name for name in self.weights if name.endswith(FAST_WEIGHTS)], rate * POSITION_RATE_FACTOR)
            self.model.embeddings.step(self.settings.embedding_learning_rate, self.group)
            self.average.update_parameters(self.model.network)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within it, the model uses the averaged weights."""
        network, self.model.network = self.model.network, self.average.get_submodule("module")  # type: ignore[assignment]
        try:
            yield
        finally:
            self.model.network = network

    def adam_state(self) -> State:
        return {f"adam.{name}.{part}": value for name, parts in self.moments.items() for part, value in parts.items()}

    def state(self) -> State:
        """The tensors themselves, not copies."""
        averages = self.average.module.state_dict(prefix="average.")
        return self.model.state_dict() | self.adam_state() | averages | {"steps": self.average.n_averaged}

    def restore(self, saved: State) -> None:
        state = self.state()
        for name, value in saved.items():
            state[name].copy_(value)

    def _adam(self, names: list[str], rate: float) -> None:
        # Not the Adam class: it imports torch's compiler, which adds about a second to each night's training process.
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


def _cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """A label that is NaN is not known, and is left out."""
    return F.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), weights * ~labels.isnan(), reduction="sum")


def _moving_average(averages: Any, weights: Any, steps: Tensor | int) -> None:
    """The first steps get a larger weight, so that the random initial weights are soon forgotten."""
    torch._foreach_lerp_(averages, weights, max(1 / AVERAGED_STEPS, 4 / (int(steps) + 4)))
