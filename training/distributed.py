"""The processes that train one model under torchrun. Each holds the full model and a shard of every batch.

The loss is a sum over rows, so the shards' gradients sum to the batch's, even when the shards are uneven.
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
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, pages: Tensor) -> Tensor:
        """A contiguous slice, which keeps a user's pages together. It may be empty."""
        return pages.tensor_split(self.size)[self.rank]

    def data_parallel(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients summed over the ranks."""
        if self.size == 1:
            return module
        parallel = DistributedDataParallel(module, find_unused_parameters=True)
        parallel.register_comm_hook(None, _sum_gradients)
        return parallel

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum over the ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)

    def all_gather(self, *tensors: Tensor) -> list[Tensor]:
        """Concatenate each tensor across the ranks. A rank's tensors share one length, which may differ by rank."""
        lengths = torch.zeros(self.size, dtype=torch.int64)
        lengths[self.rank] = len(tensors[0])
        self.all_reduce(lengths)
        gathered = []
        for tensor in tensors:
            padded = tensor.new_zeros(int(lengths.max()), *tensor.shape[1:])
            padded[: len(tensor)] = tensor
            parts = [torch.empty_like(padded) for _ in range(self.size)]
            dist.all_gather(parts, padded)
            gathered.append(torch.cat([part[:length] for part, length in zip(parts, lengths.tolist(), strict=True)]))
        return gathered

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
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
    # Counts stay on the CPU even with a GPU, and NCCL cannot send CPU tensors.
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
