"""Every operator passes here. One on the card gives shapes, and allocates as CUDA's kernel does."""

from __future__ import annotations

import sys
import threading
from typing import Any, NamedTuple

import torch

from oomkit.dryrun.card import host, private, shapes, values
from oomkit.dryrun.card.memory import Memory, held
from oomkit.dryrun.card.private import CUDA, META
from oomkit.dryrun.card.scratch import MATRIX_PRODUCTS, Scratch, scratch
from oomkit.dryrun.card.shapes import NEW, VIEW, Operator, Output, call_on, mapped, tensors_in
from oomkit.dryrun.card.tensor import CardTensor, size_of, view_of
from oomkit.dryrun.hooks import Function, wrap
from oomkit.dryrun.ledger import Allocation
from oomkit.dryrun.protocol import (
    ACTIVATIONS,
    BACKWARD,
    BOUNDED,
    FORWARD,
    INPUTS,
    SETUP,
    SHAPING,
    TEMPORARIES,
)
from oomkit.sizes import MIB

# These have a CUDA kernel, and would fall apart into several operators on a CPU build.
ONLY_WHOLE_ON_A_CARD = ("silu_backward", "mish_backward", "_fused_rms_norm")
# In the backward pass PyTorch does these in place, but not for a subclass such as ours.
IN_PLACE_ON_A_CARD = {"add", "scatter", "scatter_add", "index_add", "index_put", "masked_scatter"}
SHAPED_BY_VALUES = {
    *("nonzero", "_unique2", "_unique", "unique_dim", "unique_consecutive"),
    *("bincount", "repeat_interleave"),
}
# Written in terms of other operators, for every device.
DECOMPOSED = {"_pack_padded_sequence", "_trilinear", "_euclidean_dist", "_convolution"}
_MODELLED_LIBRARIES = ("aten", "prims", "torchvision")
_ONE_DEVICE = {*MATRIX_PRODUCTS, "convolution", "cat", "embedding", "nll_loss_forward"}


class Plan(NamedTuple):
    result: Any
    scratch: Scratch


class Dispatcher:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._run = memory, memory.run
        self._host = host.Host(memory.run)
        self._operators: dict[Any, Operator] = {}
        self._plans: dict[object, Plan] = {}
        self._routes: dict[str, Function] = {}
        self._mode = private.DispatchMode()
        self._special: dict[str, Function] = {
            "_local_scalar_dense": self._item,
            "copy_": self._copy,
            "_to_copy": self._to_copy,
            "index": self._index,
            "masked_select": self._masked_select,
            "nms": self._keep_all_boxes,
            **dict.fromkeys(SHAPED_BY_VALUES, self._shaped_by_values),
            **dict.fromkeys(DECOMPOSED, self._decomposed),
            **dict.fromkeys(("equal", "allclose"), self._compare),
            **dict.fromkeys(("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"), lambda *_: False),
            "is_pinned": lambda *_: False,
            "_has_compatible_shallow_copy_type": lambda *_: True,
            "_has_same_storage_numel": lambda *_: False,
            # Gradients are taken to be finite, so GradScaler skips no step.
            "_amp_foreach_non_finite_check_and_unscale_": lambda *_: None,
            **dict.fromkeys(("record_stream", "_assert_async"), lambda *_: None),
            **dict.fromkeys(("_assert_tensor_metadata", "_linalg_check_errors"), lambda *_: None),
        }

    def route(self, name: str, kernel: Function) -> None:
        """For an operator that chooses between kernels by asking the driver or cuDNN."""
        self._routes[f"aten::{name}"] = kernel
        private.register(name, kernel, "AutogradCUDA")

    def start(self) -> None:
        def handle(_: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if op is private.DEVICE_QUERY:
                # The engine would want streams and a thread for a CUDA device.
                return META if sys._getframe(1).f_code is private.ENGINE_CODE else CUDA
            by_engine = sys._getframe(1).f_code is private.ENGINE_CODE
            return self._handle(op, args, kwargs or {}, by_engine)

        def run_thread(original: Function) -> None:
            self._enter()
            try:
                original()
            finally:
                private.pop_mode()

        def start_thread(original: Function, thread: Any) -> Any:
            wrap(thread, "run", run_thread)
            return original(thread)

        def load(original: Function, *args: Any, **kwargs: Any) -> Any:
            private.pop_mode()  # a loader's worker needs no card, and is faster without
            return original(*args, **kwargs)

        mode = type("CardMode", (private.DispatchMode,), {})
        mode.__torch_dispatch__ = handle  # type: ignore[attr-defined]
        CardTensor.__torch_dispatch__ = classmethod(handle)  # type: ignore[assignment]
        self._mode = mode()
        private.accept_cuda_devices()
        for name in ONLY_WHOLE_ON_A_CARD:
            if hasattr(torch.ops.aten, name):
                private.register(name, lambda *_: NotImplemented, "CUDA")
        # torch.tensor([loss, loss]) reads its elements with the mode switched off.
        private.register("_local_scalar_dense", lambda t: self._item(None, [t], {}, [t]), "CUDA")
        wrap(threading.Thread, "start", start_thread)
        private.intercept("loader_worker", load)
        self._enter()

    def _enter(self) -> None:
        private.prepare_thread()
        private.push_mode(self._mode)

    def _handle(self, op: Any, args: Any, kwargs: dict[str, Any], by_engine: bool) -> Any:
        operator = self._operators.get(op) or self._operators.setdefault(op, Operator(op))
        inputs = list(tensors_in([args, list(kwargs.values())]))
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        device = kwargs.get("device")
        if device is not None and (device.type == "cuda" or (by_engine and device == META)):
            if device.index:
                self._run.give_up("The script puts tensors on a second card")
            kwargs["device"] = device = CUDA
        if device is not CUDA and not any(isinstance(t, CardTensor) for t in inputs):
            return self._host.call(operator, args, kwargs, inputs)
        if op.namespace not in _MODELLED_LIBRARIES:
            self._run.give_up(f"The script runs a custom kernel, {op.name()}")
        if operator.name in self._special and not operator.is_composite:
            return self._special[operator.name](operator, args, kwargs, inputs)
        if operator.is_composite and operator.name not in ONLY_WHOLE_ON_A_CARD:
            return self._decomposed(operator, args, kwargs, inputs)
        if device is not None and device is not CUDA:  # such as zeros_like(x, device="cpu")
            return call_on(device, op, values.hollow, args, kwargs)
        return self._launch(operator, args, kwargs, inputs)

    def _launch(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        plan = self._plan(operator, args, kwargs, inputs)
        if operator.is_view:
            return mapped(lambda output: _view(output, inputs[0]), plan.result, Output)
        memory, extra = self._memory, plan.scratch
        kind, node, estate = self._provenance(operator, inputs)

        def build(output: Output) -> Any:
            if output.how != NEW:
                return self._reshaped(operator, output, inputs[output.source], args)
            meta = torch.empty_strided(
                output.shape, output.strides, dtype=output.dtype, device=META
            )
            memory.hold(meta.untyped_storage(), kind, estate).node = node
            return private.on_card(CardTensor, meta)

        if extra.before or extra.after or extra.optional:
            with memory.scratch(*extra.before):
                result = mapped(build, plan.result, Output)
                with memory.scratch(*extra.after), memory.scratch(extra.optional, optional=True):
                    pass
        else:
            result = mapped(build, plan.result, Output)
        if operator.name in MATRIX_PRODUCTS:
            memory.use_cublas(self._run.in_backward)
        if not operator.reshapes_in_place:
            values.follow(operator, args, kwargs, inputs, result)
        return result

    def _plan(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Plan:
        if operator.returns_nothing:
            return Plan(None, Scratch())
        key = operator, operator.key(args), operator.key(list(kwargs.items())) if kwargs else ()
        plan = self._plans.get(key)
        if plan is None:
            self._check(operator, kwargs, inputs)
            try:
                result = shapes.outputs(operator, args, kwargs)
            except NotImplementedError:
                self._run.give_up(f"There is no model of the operator {operator.op.name()}")
            made: list[Output] = []
            mapped(made.append, result, Output)
            plan = Plan(
                result, scratch(operator, operator.named(args, kwargs), made, self._run.card)
            )
            self._note_doubts(operator, plan.scratch, sum(map(size_of, inputs)), made)
            if not operator.reshapes_in_place:
                self._plans[key] = plan
        return plan

    def _check(self, operator: Operator, kwargs: Any, inputs: list[Any]) -> None:
        is_sparse = kwargs.get("layout") not in (None, torch.strided)
        if is_sparse or "sparse" in operator.name or "nested" in operator.name:
            self._run.give_up("Sparse and nested tensors are not modelled")
        if (operator.is_pointwise or operator.name in _ONE_DEVICE) and any(
            not isinstance(tensor, CardTensor) and tensor.dim() and tensor.numel()
            for tensor in inputs
        ):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found cuda:0 and cpu"
            )

    def _note_doubts(
        self, operator: Operator, extra: Scratch, read: int, made: list[Output]
    ) -> None:
        run, touched = self._run, read + sum(output.size for output in made)
        if extra.optional:
            text = "cuDNN's workspaces are estimates. It takes smaller ones when the card is full"
            run.guess(text, topic="cudnn")
        elif not extra.is_known and touched >= MIB:
            text = f"The scratch memory of {operator.name} is not modelled"
            run.guess(text, BOUNDED, 2 * touched, topic=operator.name)

    def _provenance(
        self, operator: Operator, inputs: list[Any]
    ) -> tuple[str, int, Allocation | None]:
        """The outputs' kind, the node that makes them, and an allocation that they may inherit."""
        phase = self._run.phase
        if phase == FORWARD:
            return ACTIVATIONS, -1, None
        if phase == SETUP:
            is_loss = torch.is_grad_enabled() and any(t.grad_fn is not None for t in inputs)
            return ACTIVATIONS if is_loss else INPUTS, -1, None
        node = private.current_node() if phase == BACKWARD else None
        if node is None:
            return TEMPORARIES, -1, None
        number, estate = private.node_number(node), None
        if operator.name in IN_PLACE_ON_A_CARD and isinstance(inputs[0], CardTensor):
            self._memory.settle()
            first = held(inputs[0])
            # A sum within one node is that node's formula, and not the engine's adding up.
            is_formula = (
                operator.name == "add" and first.node == number and "Mul" not in node.name()
            )
            if not (is_formula or private.is_view(inputs[0])):
                estate = first.allocation
        return TEMPORARIES, number, estate

    def _reshaped(self, operator: Operator, output: Output, tensor: Any, args: Any) -> Any:
        """The tensor that was written to, which `t_`, `resize_` or `out=` may have changed."""
        if not operator.reshapes_in_place and output.shape == tensor.shape:
            return tensor
        source = args[1] if operator.name == "set_" and len(args) > 1 else tensor
        storage = source.untyped_storage() if isinstance(source, torch.Tensor) else source
        meta = view_of(storage, output.dtype, output.offset, output.shape, output.strides)
        before = getattr(storage, "held", None)
        if not (before and before.allocation and before.allocation.requested >= storage.nbytes()):
            self._memory.hold(storage, INPUTS)
        private.DATA.__set__(tensor, private.on_card(CardTensor, meta))
        return tensor

    def _decomposed(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        """Under inference_mode, operators arrive whole that autograd would have taken apart."""
        route = self._routes.get(operator.op.name())
        with private.reentered(self._mode):
            return route(*args, **kwargs) if route else private.decompose(operator.op, args, kwargs)

    def _item(self, operator: object, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        contents = values.read(self._run, args[0])
        return (values.stand_in(args[0]) if contents is None else contents).item()

    def _compare(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        if all(map(values.is_known, inputs)):
            return call_on("cpu", operator.op, values.on_host, args, kwargs)
        self._run.guess("Two tensors of one shape were taken to be equal")
        return args[0].shape == args[1].shape

    def _to_copy(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        device = kwargs.get("device")
        if torch.nn.parameter.is_lazy(args[0]):  # it refuses to tell its shape
            args = inputs = [torch.empty(0, dtype=args[0].dtype)]
        if device is None or device is CUDA:
            if args[0].layout != torch.strided:
                self._run.give_up("Sparse and nested tensors are not modelled")
            return self._launch(operator, args, kwargs, inputs)
        output = self._plan(operator, args, kwargs, inputs).result
        copy = torch.empty_strided(output.shape, output.strides, dtype=output.dtype, device=device)
        return copy if copy.is_meta else self._copy(operator, (copy, args[0]), {}, inputs)

    def _copy(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        target, source = args[:2]
        if isinstance(target, CardTensor):
            return self._launch(operator, args, kwargs, inputs)
        contents = values.read(self._run, source)
        if contents is not None:
            target.copy_(contents)
        if held(source).values is None or held(source).made_up:
            host.mark(target)
        return target

    def _shaped_by_values(
        self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]
    ) -> Any:
        if kwargs.get("output_size") is not None:
            return self._launch(operator, args, kwargs, inputs)
        if operator.name == "nonzero" and not values.is_known(args[0]):
            self._run.guess(values.SHAPE_GUESS, SHAPING)
            return self._empty((args[0].numel(), args[0].dim()), torch.int64)
        if operator.name == "repeat_interleave" and not values.is_known(args[0]):
            self._run.guess(values.SHAPE_GUESS, SHAPING)
            return self._empty(args[0].shape, args[0].dtype)
        real = call_on("cpu", operator.op, lambda t: values.for_shaping(self._run, t), args, kwargs)
        made_up = not all(values.is_known(t) and not values.is_made_up(t) for t in inputs)
        return mapped(lambda contents: self._holding(contents, made_up), real)

    def _index(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        """A mask becomes positions first, as it does on a card."""
        indices: list[Any] = []
        for index in args[1]:
            if index is not None and index.dtype in (torch.bool, torch.uint8):
                indices += index.nonzero().unbind(1)
            else:
                indices.append(index)
        if not isinstance(args[0], CardTensor):
            raise RuntimeError("indices should be either on cpu or on the same device (cpu)")
        return self._launch(operator, (args[0], indices), kwargs, [args[0], *tensors_in(indices)])

    def _masked_select(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        data, mask = torch.broadcast_tensors(*args)
        return torch.ops.aten.index(data, [mask])

    def _keep_all_boxes(self, operator: Operator, args: Any, kwargs: Any, inputs: list[Any]) -> Any:
        count = args[0].shape[0]
        self._run.guess("Non-maximum suppression was taken to keep every box", SHAPING)
        with self._memory.scratch(count * -(-count // 64) * 8):
            return self._holding(torch.arange(count), made_up=True)

    def _empty(self, shape: Any, dtype: torch.dtype) -> Any:
        meta = torch.empty(shape, dtype=dtype, device=META)
        self._memory.hold(meta.untyped_storage(), ACTIVATIONS if self._run.in_model else INPUTS)
        return private.on_card(CardTensor, meta)

    def _holding(self, contents: Any, made_up: bool) -> Any:
        tensor = self._empty(contents.shape, contents.dtype)
        values.keep(tensor, contents, made_up)
        return tensor


def _view(output: Output, base: Any) -> Any:
    assert output.how == VIEW
    if base.is_inference() != torch.is_inference_mode_enabled():
        with torch.inference_mode(base.is_inference()):  # a view is of its base's sort
            return _view(output, base)
    meta = view_of(
        base.untyped_storage(), output.dtype, output.offset, output.shape, output.strides
    )
    return private.on_card(CardTensor, meta)
