"""The device layer of every step and learner that uses PyTorch: the device, precision, threads and random state.

An executor shows each fit only the GPU that it has reserved, so a GPU's name is always "cuda".
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from foldwise.utils.gpu import Device, get_gpu_device_name
from foldwise.utils.system_resources import get_cpu_count


class TorchDevice:
    """The CPU, which computes in float32.

    Attributes:
        name: The argument for `Tensor.to`.
    """

    name = "cpu"

    def use_mixed_precision(self) -> AbstractContextManager:
        """Return the context for a training step's forward pass and loss."""
        return nullcontext()

    def create_gradient_scaler(self) -> Any:
        """Return the `torch.amp.GradScaler` that suits `use_mixed_precision`. It may be a disabled one."""
        import torch

        return torch.amp.GradScaler(self.name, enabled=False)

    def get_rng_state(self) -> list[Any]:
        """Return the state of PyTorch's global generators, as CPU tensors."""
        import torch

        return [torch.get_rng_state()]

    def set_rng_state(self, state: list[Any]) -> None:
        """Restore the `state` from `get_rng_state`."""
        import torch

        torch.set_rng_state(state[0])

    def seed_generators(self, seed: int) -> None:
        """Seed the generators of `get_rng_state` with `seed`."""
        import torch

        torch.default_generator.manual_seed(seed)

    def release_memory(self) -> None:
        """Return unused device memory to the driver, for the fits of other libraries and processes."""


class _CudaDevice(TorchDevice):
    """An NVIDIA GPU. Mixed precision is bfloat16 where the hardware has it, and otherwise float16 with loss scaling."""

    name = "cuda"

    def __init__(self) -> None:
        import torch

        self._has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)

    def use_mixed_precision(self) -> AbstractContextManager:
        import torch

        return torch.autocast(self.name, torch.bfloat16 if self._has_bfloat16 else torch.float16)

    def create_gradient_scaler(self) -> Any:
        import torch

        return torch.amp.GradScaler(self.name, enabled=not self._has_bfloat16)

    def get_rng_state(self) -> list[Any]:
        import torch

        return [*super().get_rng_state(), torch.cuda.get_rng_state()]

    def set_rng_state(self, state: list[Any]) -> None:
        import torch

        super().set_rng_state(state)
        torch.cuda.set_rng_state(state[1])

    def seed_generators(self, seed: int) -> None:
        import torch

        super().seed_generators(seed)
        torch.cuda.manual_seed(seed)

    def release_memory(self) -> None:
        import torch

        torch.cuda.empty_cache()


def create_torch_device(device: Device) -> TorchDevice:
    """Return the device for the setting `device`. Raise `NoGpuError` if that is "gpu" and PyTorch finds none."""
    return _CudaDevice() if device == "gpu" and get_gpu_device_name("torch") else TorchDevice()


@contextmanager
def use_torch_device(device: Device, thread_count: int, seed: int) -> Iterator[TorchDevice]:
    """Yield `device`, with PyTorch's process-wide `thread_count` and `seed` set until the context exits."""
    import torch

    torch_device = create_torch_device(device)
    previous_thread_count, previous_rng_state = torch.get_num_threads(), torch_device.get_rng_state()
    torch.set_num_threads(thread_count)
    torch_device.seed_generators(seed)
    try:
        yield torch_device
    finally:
        torch.set_num_threads(previous_thread_count)
        torch_device.set_rng_state(previous_rng_state)
        torch_device.release_memory()


def select_prediction_device(device: Device) -> str:
    """Return the name of the device on which a model with the setting `device` predicts: the CPU if there is no GPU.

    PyTorch's default thread count ignores a container's limit, so this also lowers it to the usable cores.
    """
    import torch

    if torch.get_num_threads() > get_cpu_count():
        torch.set_num_threads(get_cpu_count())
    return "cuda" if device == "gpu" and torch.cuda.is_available() else "cpu"
