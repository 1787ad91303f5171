"""The processes that train one model under torchrun. Each holds all of it, and learns a share of every batch.

The loss is a sum over rows, so the sum of the shares' gradients is the batch's, however uneven the shares are.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1

    @property
    def writes(self) -> bool:
        return self.own == 0

    def share(self, pages: Tensor) -> Tensor:
        """A consecutive run, which keeps a user's pages together. It may be empty."""
        return pages.tensor_split(self.count)[self.own]

    def add_up(self, tensors: list[Tensor]) -> None:
        """Replace each tensor by its sum over the ranks, in one exchange."""
        if self.count > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            dist.all_reduce(flat)
            for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor))

    def gather(self, *tensors: Tensor) -> list[Tensor]:
        """Each tensor with those of the other ranks, end to end. A rank's tensors have one length, which is its own."""
        lengths = torch.zeros(self.count, dtype=torch.int64)
        lengths[self.own] = len(tensors[0])
        self.add_up([lengths])
        gathered = []
        for tensor in tensors:
            padded = tensor.new_zeros(int(lengths.max()), *tensor.shape[1:])
            padded[: len(tensor)] = tensor
            parts = [torch.empty_like(padded) for _ in range(self.count)]
            dist.all_gather(parts, padded)
            gathered.append(torch.cat([part[:length] for part, length in zip(parts, lengths.tolist(), strict=True)]))
        return gathered

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            dist.broadcast(tensor, 0)


ALONE = Ranks()


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """The ranks that torchrun started, or this process alone."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # Counts stay on the CPU beside a card, and NCCL cannot send those.
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
