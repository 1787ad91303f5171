"""Compiling a training step, and replaying it as a CUDA graph. Each call of either takes exactly one step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coclick.utils.progress import log

WARM_UP_STEPS = 3


class CudaGraph:
    def __init__(self, step: Callable[[], None]) -> None:
        self.step, self.calls = step, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step()
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == WARM_UP_STEPS + 1:
            # The reader's threads go on pinning memory meanwhile, which the default mode forbids.
            with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                self.step()
        self.graph.replay()


def compile_step(step: Callable[[], None], backend: str = "inductor") -> Callable[[], None]:
    """The first call records the step's operations, backward pass and updates included. The second compiles them."""
    from torch._dynamo.exc import TorchDynamoException  # the compiler takes a second to import
    from torch.fx.experimental.proxy_tensor import make_fx

    current: Callable[[], None]

    def record() -> None:
        nonlocal current
        graph = make_fx(step, {torch.ops.aten._fused_adam_.default: _record_adam})()
        current = torch.no_grad()(torch.compile(graph, backend=backend, fullgraph=True, dynamic=False))

    def call() -> None:
        nonlocal current
        try:
            current()
        except TorchDynamoException as error:
            # As on a host without a C compiler. Nothing has run yet.
            log.warning("The training step is not compiled: %s", " ".join(str(error).splitlines()[:2]))
            (current := step)()

    current = record
    return call


def _record_adam(weights: Any, gradients: Any, means: Any, squares: Any, _: Any, steps: Any, **options: Any) -> None:
    _fused_adam(weights, gradients, means, squares, steps, *(options[name] for name in ("lr", "beta1", "beta2", "eps")))


@torch.library.custom_op("coclick::fused_adam", mutates_args=("weights", "means", "squares"))
def _fused_adam(
    weights: list[Tensor], gradients: list[Tensor], means: list[Tensor], squares: list[Tensor], steps: list[Tensor],
    lr: float, beta1: float, beta2: float, eps: float,
) -> None:  # fmt: skip
    """PyTorch's own kernel, under a signature that the compiler accepts: it fails on the empty list."""
    options: dict[str, Any] = {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": eps, "weight_decay": 0}
    torch._fused_adam_(weights, gradients, means, squares, [], steps, **options, amsgrad=False, maximize=False)
