"""The processes that train one model under torchrun. Each holds all of it, and learns a share of every batch.

The loss is a sum over rows, so the sum of the shares' gradients is the batch's, however uneven the shares are.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class ProcessGroup:
    own: int = 0
    count: int = 1

    @property
    def writes(self) -> bool:
        return self.own == 0

    def share(self, pages: Tensor) -> Tensor:
        """A consecutive run, which keeps a user's pages together. It may be empty."""
        return pages.tensor_split(self.count)[self.own]

    def data_parallel(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients summed over the ranks."""
        if self.count == 1:
            return module
        parallel = DistributedDataParallel(module, find_unused_parameters=True)
        parallel.register_comm_hook(None, _sum_gradients)
        return parallel

    def add_up(self, tensor: Tensor) -> None:
        """Replace it by its sum over the ranks."""
        if self.count > 1:
            dist.all_reduce(tensor)

    def gather(self, *tensors: Tensor) -> list[Tensor]:
        """Each tensor with those of the other ranks, end to end. A rank's tensors have one length, which is its own."""
        lengths = torch.zeros(self.count, dtype=torch.int64)
        lengths[self.own] = len(tensors[0])
        self.add_up(lengths)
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


SINGLE_PROCESS = ProcessGroup()


def _sum_gradients(state: None, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """DistributedDataParallel would average them."""
    return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda done: done.value()[0])


@contextmanager
def process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """The ranks that torchrun started, or this process alone."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield SINGLE_PROCESS
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # Counts stay on the CPU beside a card, and NCCL cannot send those.
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
