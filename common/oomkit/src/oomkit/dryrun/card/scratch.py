"""What CUDA kernels allocate besides their outputs, after aten/src/ATen/native/cuda."""

from __future__ import annotations

import math
from typing import Any, Callable, Dict, NamedTuple, Sequence

import torch

from oomkit.dryrun.card.shapes import Operator, Output, convolution_format, is_channels_last
from oomkit.dryrun.card.tensor import size_of
from oomkit.dryrun.protocol import Card

Arguments = Dict[str, Any]
_INDEX = 8  # bytes
MATRIX_PRODUCTS = {
    "mm": ("self", "mat2"),
    "bmm": ("self", "mat2"),
    "addmm": ("mat1", "mat2"),
    "baddbmm": ("batch1", "batch2"),
    **dict.fromkeys(("mv", "addmv", "dot"), ()),
}
# The arguments of which a kernel first makes a contiguous copy.
CONTIGUOUS = {
    **dict.fromkeys(("_softmax", "_log_softmax", "topk", "cumsum", "cumprod"), ("self",)),
    **dict.fromkeys(("_softmax_backward_data", "_log_softmax_backward_data"), ("grad_output",)),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward", "roll", "im2col"), ("self",)),
    **dict.fromkeys(("native_layer_norm", "_fused_rms_norm"), ("input",)),
    "native_layer_norm_backward": ("grad_out", "input"),
    "_fused_rms_norm_backward": ("grad_out", "input"),
    "embedding_dense_backward": ("grad_output",),
}
# The same, but channels-last will do too.
DENSE = {
    **dict.fromkeys(("max_pool2d_with_indices", "avg_pool2d", "_adaptive_avg_pool2d"), ("self",)),
    **dict.fromkeys(("max_pool3d_with_indices", "avg_pool3d", "_adaptive_avg_pool3d"), ("self",)),
    **dict.fromkeys(("max_pool2d_with_indices_backward", "avg_pool2d_backward"), ("grad_output",)),
    **dict.fromkeys(("upsample_nearest2d", "upsample_bilinear2d"), ("self",)),
    "upsample_nearest2d_backward": ("grad_output",),
    "upsample_bilinear2d_backward": ("grad_output",),
    "native_batch_norm_backward": ("grad_out",),
}
# Kernels that write straight into their outputs, besides the pointwise ones and the factories.
_LEAN = """
    _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward _amp_update_scale_ _ctc_loss
    _ctc_loss_backward _embedding_bag _prelu_kernel _prelu_kernel_backward _thnn_fused_gru_cell
    _thnn_fused_lstm_cell _thnn_fused_gru_cell_backward _thnn_fused_lstm_cell_backward_impl
    _grouped_mm _to_copy _unsafe_index _weight_norm_interface _weight_norm_interface_backward
    adaptive_max_pool2d adaptive_max_pool2d_backward all amax amin aminmax any arange argmax argmin
    avg_pool3d_backward bernoulli binary_cross_entropy_backward bucketize cat
    col2im constant_pad_nd copy diag_embed diagonal_backward elu elu_backward embedding empty
    empty_strided exponential eye fill flip floor_divide full gather gelu gelu_backward glu
    glu_backward grid_sampler_2d grid_sampler_2d_backward hardsigmoid hardsigmoid_backward hardswish
    hardswish_backward hardtanh hardtanh_backward huber_loss_backward index index_add index_copy
    index_fill index_select leaky_relu leaky_relu_backward linalg_vector_norm linspace
    log_sigmoid_backward log_sigmoid_forward masked_fill max max_pool3d_with_indices_backward min
    mish mish_backward mse_loss_backward native_batch_norm native_dropout native_dropout_backward
    native_group_norm native_group_norm_backward nll_loss2d_backward nll_loss_backward norm normal
    ones pixel_shuffle pixel_unshuffle polar prod rand randint randn random reflection_pad1d
    reflection_pad1d_backward reflection_pad2d reflection_pad2d_backward repeat replication_pad1d
    replication_pad2d replication_pad2d_backward scalar_tensor scatter scatter_add scatter_reduce
    histc searchsorted select_backward slice_backward slice_scatter smooth_l1_loss_backward softplus
    softplus_backward stack std std_mean threshold tril triu unfold_backward uniform
    upsample_bicubic2d upsample_bicubic2d_backward upsample_linear1d upsample_linear1d_backward
    upsample_nearest1d upsample_nearest1d_backward upsample_nearest3d upsample_nearest3d_backward
    upsample_trilinear3d upsample_trilinear3d_backward var var_mean where zero zeros
"""
LEAN = set(_LEAN.split())


class Scratch(NamedTuple):
    before: Sequence[int] = ()  # the outputs are allocated
    after: Sequence[int] = ()
    optional: int = 0  # cuDNN takes a leaner algorithm if there is no room for this
    is_known: bool = True


def scratch(operator: Operator, given: Arguments, made: list[Output], card: Card) -> Scratch:
    name = operator.name if operator.name in LEAN else operator.name.rstrip("_")
    if name in ("convolution", "convolution_backward"):
        return _convolution(given, made)
    copied = [given[key] for key in MATRIX_PRODUCTS.get(name, ()) if not _suits_cublas(given[key])]
    copied += [given[key] for key in CONTIGUOUS.get(name, ()) if not given[key].is_contiguous()]
    copied += [given[key] for key in DENSE.get(name, ()) if not _is_dense(given[key])]
    tables = (MATRIX_PRODUCTS, CONTIGUOUS, DENSE, EXTRA, LEAN)
    is_plain = operator.is_pointwise or operator.is_foreach or operator.ignores_values
    is_plain = is_plain or operator.is_view or operator.reshapes_in_place
    return Scratch(
        [size_of(tensor) for tensor in copied],
        EXTRA[name](given, made, card) if name in EXTRA else (),
        is_known=is_plain or any(name in table for table in tables),
    )


def _is_dense(tensor: Any) -> bool:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
    return bool(tensor.is_contiguous() or (layout and tensor.is_contiguous(memory_format=layout)))


def _suits_cublas(matrix: Any) -> bool:
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.stride()[-2:]
    by_rows = (across == 1 or columns == 1) and (down >= columns or rows == 1)
    return bool(by_rows or (down == 1 and (across >= rows or columns == 1)))


def _convolution(given: Arguments, made: list[Output]) -> Scratch:
    """cuDNN is closed. Its tensor-core kernels want channels last, and convert in the workspace."""
    data, weight, gradient = given["input"], given["weight"], given.get("grad_output")
    layout = convolution_format(data, weight)
    operands = [tensor for tensor in (data, weight, gradient) if tensor is not None]
    copies = [size_of(t) for t in operands if not t.is_contiguous(memory_format=layout)]
    is_depthwise = given["groups"] == data.shape[1] > 1
    is_product = math.prod([*weight.shape[2:], *given["stride"]]) == 1
    if is_depthwise or is_product or is_channels_last(data) or is_channels_last(weight):
        return Scratch(copies)
    converted = sum(map(size_of, operands)) + (made[0].size if gradient is None else 0)
    return Scratch(copies, optional=converted)


def _reduction(given: Arguments, made: list[Output], card: Card) -> list[int]:
    """After Reduce.cuh: blocks that share a column of a sum meet in a buffer."""
    data, result = given["self"], made[0]
    is_widened = data.dtype.itemsize == 2 and result.dtype == torch.float32
    cast = 0 if data.dtype == result.dtype or is_widened else data.numel() * result.dtype.itemsize
    columns = math.prod(result.shape)
    reduced = [dim % max(data.dim(), 1) for dim in given.get("dim") or ()]
    if columns < 2 or not reduced or any(data.stride(d) == 1 < data.shape[d] for d in reduced):
        return [cast]
    rows = data.numel() // columns
    vector = next(width for width in (4, 2, 1) if columns % width == 0)
    threads = 512 // vector
    across, down = (
        min(1 << max(n, 1).bit_length() - 1, threads) for n in (columns // vector, rows)
    )
    height = min(down, threads // min(across, 32))
    width = min(across, threads // height)
    each = -(-rows // height)
    blocks = card.multiprocessors * (card.threads_per_multiprocessor // (width * height))
    grid = -(-(columns // vector) // width)
    if each < 256 or grid > blocks:
        return [cast]
    sharing = max(min(-(-blocks // grid), -(-each // 16)), -(-each // 256))
    buffer = max(result.dtype.itemsize, 4) * columns * sharing * width * vector
    return [cast, buffer if sharing > 1 else 0]


def _sort(given: Arguments, made: list[Output], card: Card) -> list[int]:
    """Short rows are sorted in place. Longer ones go through cub's radix sort, in two buffers."""
    data = given["self"]
    length = data.shape[given.get("dim", -1)] if data.dim() else 1
    if length <= 4096:
        return []
    keys, indices = size_of(data), data.numel() * _INDEX
    if length == data.numel() or length >= 1_000_000:
        return [length * _INDEX, length * (data.element_size() + _INDEX)]
    return [indices, indices, keys + indices]


def _embedding_backward(given: Arguments, made: list[Output], card: Card) -> list[int]:
    """Many indices are sorted, and summed in runs of ten."""
    count, gradient = given["indices"].numel(), given["grad_output"]
    if count <= 3072:
        return []
    runs = count // 10 + min(count, given["num_weights"])
    return [*[count * _INDEX] * 3, runs * gradient.shape[-1] * max(gradient.element_size(), 4)]


def _index_put(given: Arguments, made: list[Output], card: Card) -> list[int]:
    count = max(index.numel() for index in given["indices"] if index is not None)
    return [count * _INDEX] * 4 if given.get("accumulate") else []


def _like(name: str, times: int = 1) -> Callable[..., list[int]]:
    return lambda given, *_: [size_of(given[name])] * times


def _unreduced(given: Arguments, *_: Any) -> list[int]:
    return [size_of(given["self"])] if given.get("reduction", 1) else []


EXTRA: dict[str, Callable[[Arguments, list[Output], Card], list[int]]] = {
    **dict.fromkeys(("sum", "mean", "nansum"), _reduction),
    **dict.fromkeys(("index_put", "_index_put_impl", "_unsafe_index_put"), _index_put),
    **dict.fromkeys(("mse_loss", "smooth_l1_loss", "huber_loss"), _unreduced),
    "binary_cross_entropy": _unreduced,
    "binary_cross_entropy_with_logits": _like("self", 2),
    "_softmax_backward_data": _like("output"),  # it multiplies its two inputs first
    "_safe_softmax": lambda given, *_: [given["self"].numel()],
    **dict.fromkeys(("logsumexp", "multinomial"), _like("self")),
    "masked_scatter": lambda given, *_: [given["self"].numel() * _INDEX],
    "randperm": lambda given, *_: [given["n"] * _INDEX] * 3,
    "sort": _sort,
    "embedding_dense_backward": _embedding_backward,
}
