"""One training step, and all the state that the next step depends on."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.adam import adam

from coclick.training.batches import Batch, is_positive
from coclick.training.distributed import SINGLE_PROCESS, ProcessGroup
from coclick.training.model import Model
from coclick.training.models.base import CtrNetwork, Vectors

type State = dict[str, Tensor]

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
        self.average = deepcopy(model.network)
        self.steps = torch.zeros((), dtype=torch.int64, device=model.device)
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
        # A CUDA graph must not keep the weights' cached casts.
        with (
            torch.autocast(self.model.device.type, torch.bfloat16, cache_enabled=False) if self.bf16 else nullcontext()
        ):
            loss = self.loss(batch, self.model.vectors(batch))
        (loss * is_counted).backward()
        with torch.no_grad():
            rate = self.settings.learning_rate
            self._adam([name for name in self.weights if not name.endswith(FAST_WEIGHTS)], rate)
            self._adam([name for name in self.weights if name.endswith(FAST_WEIGHTS)], rate * POSITION_RATE_FACTOR)
            self.model.embeddings.step(self.settings.embedding_learning_rate, self.group)
            self._update_average()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within it, the model uses the averaged weights."""
        network, self.model.network = self.model.network, self.average
        try:
            yield
        finally:
            self.model.network = network

    def adam_state(self) -> State:
        return {f"adam.{name}.{part}": value for name, parts in self.moments.items() for part, value in parts.items()}

    def state(self) -> State:
        """The tensors themselves, not copies."""
        averages = self.average.state_dict(prefix="average.")
        return self.model.state_dict() | self.adam_state() | averages | {"steps": self.steps}

    def restore(self, saved: State) -> None:
        state = self.state()
        for name, value in saved.items():
            state[name].copy_(value)

    def _update_average(self) -> None:
        """The first steps get a larger share, so that the random initial weights are soon forgotten.

        Not AveragedModel, which reads its step count back from the device.
        """
        averages: list[Tensor] = list(self.average.parameters())
        changes = torch._foreach_sub(list(self.weights.values()), averages)
        torch._foreach_mul_(changes, (4 / (self.steps + 4)).clamp(min=1 / AVERAGED_STEPS))
        torch._foreach_add_(averages, changes)
        for average, buffer in zip(self.average.buffers(), self.model.network.buffers(), strict=True):
            average.copy_(buffer)
        self.steps += 1

    def _adam(self, names: list[str], rate: float) -> None:
        # Not the Adam class: it imports torch's compiler, which adds about a second to each night's training process.
        gradients = {name: gradient for name in names if (gradient := self.weights[name].grad) is not None}
        weights: list[Tensor] = [self.weights[name] for name in gradients]
        means, squares, steps = (
            [self.moments[name][part] for name in gradients] for part in ("mean", "square", "steps")
        )
        adam(
            weights, list(gradients.values()), means, squares, [], steps, fused=True, capturable=True,
            lr=rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False,
        )  # fmt: skip
        for weight in weights:
            weight.grad = None


def _cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """A label that is NaN is not known, and is left out."""
    return F.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), weights * ~labels.isnan(), reduction="sum")
