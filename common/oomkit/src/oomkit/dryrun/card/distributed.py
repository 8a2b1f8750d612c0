"""The first rank of a data-parallel job, alone. The others are taken to be just like it."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from oomkit.dryrun.card import private
from oomkit.dryrun.card.tensor import size_of
from oomkit.dryrun.hooks import Function, wrap, wrap_later
from oomkit.dryrun.protocol import BOUNDED
from oomkit.dryrun.run import Run
from oomkit.sizes import MIB

_NCCL_BYTES = 512 * MIB
_BROADCAST_BYTES = 250 * MIB  # DDP sends the first weights in pieces of this size, two at a time


def install(run: Run) -> None:
    def join(original: Function, backend: Any = None, *_: Any, **options: Any) -> None:
        size = max(options.get("world_size", -1), 0) or int(os.environ.get("WORLD_SIZE", 1))
        importlib.import_module(private.FAKE_BACKEND_MODULE)
        original("fake", rank=0, world_size=size, store=dist.HashStore())
        text = f"This is one rank of {size}. NCCL's own memory is an allowance in the context"
        run.guess(text, BOUNDED, _NCCL_BYTES, topic="ranks")
        run.limit(more_context=_NCCL_BYTES)

    collectives: dict[str, Function] = {
        **dict.fromkeys(("all_reduce", "reduce", "broadcast", "barrier"), _unchanged),
        **dict.fromkeys(("broadcast_object_list", "monitored_barrier"), _unchanged),
        "all_gather": _gather,
        "all_gather_into_tensor": _gather_into_one,
        "all_gather_object": _gather_objects,
        "init_process_group": join,
        "new_group": lambda original, ranks=None, *_, **__: original(ranks),
        "is_nccl_available": lambda _: True,
        "get_backend": lambda *_, **__: "nccl",
    }
    for name, replacement in collectives.items():
        wrap(dist, name, replacement)
    wrap(DistributedDataParallel, "__init__", _wrap_model)
    DistributedDataParallel.forward = lambda self, *a, **k: self.module(*_moved(a), **_moved(k))
    torch.nn.SyncBatchNorm.forward = torch.nn.BatchNorm2d.forward  # which keeps the same
    DistributedDataParallel.register_comm_hook = lambda *_, **__: None
    wrap_later("torch.multiprocessing.spawn:start_processes", partial(_spawn, run))
    wrap_later("torch.multiprocessing:start_processes", partial(_spawn, run))
    wrap_later("torch.distributed.launcher.api:launch_agent", _launch)


def _unchanged(*_: Any, async_op: bool = False, **__: Any) -> Any:
    done = SimpleNamespace(wait=lambda *_, **__: True, is_completed=lambda: True)
    return done if async_op else None


def _gather(_: Function, tensor_list: Any, tensor: Any, *args: Any, **options: Any) -> Any:
    for target in tensor_list:
        target.detach().copy_(tensor.detach())
    return _unchanged(**options)


def _gather_into_one(_: Function, output_tensor: Any, input_tensor: Any, *a: Any, **k: Any) -> Any:
    output_tensor.view(-1, input_tensor.numel()).copy_(input_tensor.detach().flatten())
    return _unchanged(**k)


def _gather_objects(_: Function, object_list: Any, obj: Any, *args: Any, **options: Any) -> None:
    object_list[:] = [obj] * len(object_list)


def _moved(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_moved, value))
    if type(value) is dict:
        return {key: _moved(item) for key, item in value.items()}
    return value.cuda() if isinstance(value, torch.Tensor) else value


def _wrap_model(_: Function, self: Any, module: Any, *args: Any, **options: Any) -> None:
    """DDP keeps a second copy of the gradients, in buckets, unless they are views of those."""
    torch.nn.Module.__init__(self)
    self.module, self.process_group, self.device_ids = module, dist.group.WORLD, [0]
    self.require_backward_grad_sync = self.require_forward_param_sync = True
    self.find_unused_parameters = options.get("find_unused_parameters", False)
    self.broadcast_buffers = self.static_graph = False
    self.__dict__["buckets"] = buckets = []
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    in_flight = min(sum(map(size_of, module.parameters())), 2 * _BROADCAST_BYTES)
    torch.empty(in_flight, dtype=torch.uint8, device=trained[0].device)
    members: list[Any] = []
    for parameter in reversed(trained):
        members.append(parameter)
        is_full = sum(map(size_of, members)) >= (options.get("bucket_cap_mb") or 25) * MIB
        if is_full or parameter is trained[0]:
            buckets.append(parameter.new_empty(sum(map(size_of, members)), dtype=torch.uint8))
            for member in members if options.get("gradient_as_bucket_view") else ():
                member.register_post_accumulate_grad_hook(partial(_move_into, buckets[-1]))
            members = []


def _move_into(bucket: Any, parameter: Any) -> None:
    parameter.grad = bucket[: size_of(parameter)].view(parameter.dtype).view(parameter.shape)


def _spawn(
    run: Run, _: Function, fn: Function, args: Any = (), nprocs: int = 1, *a: Any, **k: Any
) -> Any:
    if nprocs > 1:
        run.guess(f"Only the first of {nprocs} processes ran, with a card to itself", topic="spawn")
    os.environ["LOCAL_WORLD_SIZE"] = str(nprocs)
    fn(0, *args)
    return SimpleNamespace(join=lambda *_, **__: True, pids=list, processes=[])


def _launch(_: Function, config: Any, entrypoint: Any, args: Any, *a: Any, **k: Any) -> Any:
    """In place of torchrun's agent, which would look for the other machines."""
    os.environ.update(
        dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK"), "0"),
        LOCAL_WORLD_SIZE=str(config.nproc_per_node),
        WORLD_SIZE=str(config.nproc_per_node * config.max_nodes),
        MASTER_ADDR="localhost",
        MASTER_PORT="29500",
        TORCHELASTIC_RUN_ID="dry-run",
    )
    if callable(entrypoint):
        return {0: entrypoint(*args)}
    words = [str(word).replace("${local_rank}", "0") for word in args]
    sys.stdout.flush()
    os._exit(subprocess.call([entrypoint, *words]))
