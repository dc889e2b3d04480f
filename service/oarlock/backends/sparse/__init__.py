"""Sparse convolution on the CPU, with the answers of Paddle's CPU kernels.

    x = SparseTensor.from_coo(coo)              # or from_indices(indices, values, shape), which checks
    conv = Conv(weight, bias, strides=(2, 2, 2), paddings=(1, 1, 1))     # once, at load
    y = relu(conv(x))
    y.indices(), y.values, y.to_dense()

Tensors are channels-last, `[samples, *space, channels]`, and their sites are always unique and in row-major
order, which is the order of Paddle's results. No function changes its arguments. Results keep the dtype of
the values, float32 or float64.

Convolutions with equal windows over the same sites share a rulebook without being told to, so there is no
`key`. Paddle reuses a key's rulebook even where the window or the sites differ; that is not reproduced.

Numba compiles a layer's loops when it is first used, whatever the size of that tensor, and is not imported
before. Results have the same bits for any number of `threads`.
"""

from oarlock.backends.sparse.compiler import keep_compiled_in
from oarlock.backends.sparse.conv import Conv
from oarlock.backends.sparse.pointwise import add, batch_norm, leaky_relu, relu, relu6, scale_shift
from oarlock.backends.sparse.pool import max_pool
from oarlock.backends.sparse.tensor import SparseTensor

__all__ = [
    "Conv",
    "SparseTensor",
    "add",
    "batch_norm",
    "keep_compiled_in",
    "leaky_relu",
    "max_pool",
    "relu",
    "relu6",
    "scale_shift",
]
