"""A hard cap on PyTorch's allocator, so that going over the budget is a real OOM error."""

from __future__ import annotations

import ctypes
import gc
import resource
from contextlib import contextmanager
from functools import lru_cache
from typing import Callable, Iterator

import numpy as np
import torch
from torch.optim import Optimizer

from oomkit import trial
from oomkit.batching import measure_peak, resident_bytes
from oomkit.devices import LimitNotEnforced, host
from oomkit.sizes import MIB, parse_size
from torch_oom_batching.model import Batch, Translator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's mallopt
_CUDA_SEGMENTS = (2 + 20) * MIB  # what the caching allocator takes at a time, for each of its pools


@contextmanager
def memory_cap(budget: str | int, model: Translator, optimizer: Optimizer) -> Iterator[None]:
    """Let training hold `budget` bytes, weights included, beside what the process needs anyway.

    With an empty budget, only the trial's own memory limit applies.
    """
    if not budget:
        yield
        return
    device = model.frequencies.device
    start_libraries(device)
    room = parse_size(budget) - resident_bytes(model, optimizer)
    with _cuda_cap(room, device) if device.type == "cuda" else _host_cap(room):
        yield


def budget_bytes(budget: str | int) -> int:
    if not budget:
        raise trial.Skipped("This profile has no budget. Use --profile standard.")
    return parse_size(budget)


def budget_as_metered(budget: str | int, model: Translator, optimizer: Optimizer) -> int:
    """The budget for oomkit's sampler, which on a card counts all of the process's tensors."""
    gc.collect()  # or an earlier model could go in the middle of the probes
    return budget_bytes(budget) + _beside_training(model, optimizer)


def training_peak(
    work: Callable[[], object], model: Translator, optimizer: Optimizer | None = None
) -> int:
    """The peak of `work` as a budget counts it: the same on every card."""
    beside = _beside_training(model, optimizer)
    return measure_peak(work, model, optimizer) - beside


def cuda_allowance(room: int) -> int:
    """What the caching allocator may reserve for `room` bytes of tensors.

    Its cap counts whole segments, and one that is partly in use can't be given back.
    """
    return room + room // 4 + _CUDA_SEGMENTS


def keep_freed_memory() -> None:
    """Make malloc reuse freed blocks, as CUDA's allocator does. For timing: no cap is exact after.

    A cap needs every tensor mapped and unmapped on its own (MALLOC_MMAP_THRESHOLD_ in
    benchmark.toml), and the page faults that follow would count as training time.
    """
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
    mallopt(_M_TRIM_THRESHOLD, 1024 * MIB)


@lru_cache(maxsize=None)
def start_libraries(device: torch.device) -> None:
    """Thread stacks and BLAS workspaces come with the first step, and are no part of a budget."""
    np.linalg.inv(np.random.default_rng(0).random((9, 9)))
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        model = Translator(vocabulary=1024, width=64, layers=1, heads=2, dropout=0.1).to(device)
        tokens = torch.ones(8, 128, dtype=torch.long)
        measure_peak(lambda: model(Batch(tokens, tokens)).backward(), model)


def _beside_training(model: Translator, optimizer: Optimizer | None) -> int:
    """Bytes of a card's allocator that are not this model's: cuBLAS takes up to 32 MiB a thread."""
    device = model.frequencies.device
    if device.type != "cuda":
        return 0
    start_libraries(device)
    return torch.cuda.memory_allocated(device) - resident_bytes(model, optimizer)


@contextmanager
def _host_cap(room: int) -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_DATA)
    try:
        host.limit_growth(room)
    except LimitNotEnforced:
        raise trial.Skipped("RLIMIT_DATA doesn't cap PyTorch's CPU allocator here") from None
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@contextmanager
def _cuda_cap(room: int, device: torch.device) -> Iterator[None]:
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(device).total_memory
    share = min(1.0, (torch.cuda.memory_reserved(device) + cuda_allowance(room)) / total)
    torch.cuda.set_per_process_memory_fraction(share, device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)
