"""The net in each library: a function from indices and values to indices and values.

Each imports its library when called, because no environment holds them all.
"""

from functools import partial

from benchmarks.sparse.net import FEATURES, GRID, SHAPE, layers


def kernels(folder, threads=1):
    from oarlock.backends import sparse

    sparse.keep_compiled_in(folder.parent)
    return _in_oarlock(sparse, [_conv(sparse, layer, relu=True, threads=threads) for layer in layers()])


def released(folder):
    """The NumPy kernels of the released commit, whose source must be first on the path."""
    from oarlock import sparse

    return _in_oarlock(sparse, [step for layer in layers() for step in (_conv(sparse, layer), sparse.relu)])


def _conv(sparse, layer, **options):
    geometry = {"strides": [layer.stride] * 3, "paddings": [1] * 3, "subm": layer.stride == 1}
    return sparse.Conv(layer.weight, **geometry, **options)


def _in_oarlock(sparse, steps):
    def run(indices, values):
        x = sparse.SparseTensor.from_indices(indices, values, SHAPE)
        for step in steps:
            x = step(x)
        return x.indices(indices.dtype), x.values

    return run


def voxelise(folder):
    """Not the net but what comes before it: from a scan's file to the net's indices and values."""
    from oarlock.spec.description import Description, InputSpec, SparseSource
    from oarlock.spec.manifest import Manifest
    from oarlock.tasks import scans
    from oarlock.tasks.base import Export
    from oarlock.tasks.items import Options, Scan

    spec = InputSpec(
        "values", "float32", (-1, *SHAPE[1:]), sparse=SparseSource("indices", "int32", False, 4, 1)
    )
    settings = {"voxel_size": [1, 1, 1], "range": [0, 0, 0, *GRID[::-1]], "max_voxels": 400_000}
    task = scans.find(Export(folder, folder, Manifest(scan=settings), Description("cpu", (spec,), ())))

    def run(data):
        coo = task.prepare(Scan(data), Options())[0]["values"]
        return coo.indices, coo.values

    return run


def spconv(folder):
    import spconv.pytorch as library
    import torch

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    modules = []
    for weight, stride, key in layers():
        kind = library.SubMConv3d if stride == 1 else library.SparseConv3d
        conv = kind(*weight.shape[-2:], 3, stride, padding=1, bias=False, indice_key=key)
        conv.weight.copy_(torch.from_numpy(weight).permute(4, 0, 1, 2, 3))
        modules += [conv, torch.nn.ReLU(inplace=True)]
    net = library.SparseSequential(*modules).eval()

    def run(indices, values):
        points = torch.from_numpy(indices.T.copy())
        y = net(library.SparseConvTensor(torch.from_numpy(values), points, list(GRID), 1))
        return y.indices.numpy().T, y.features.numpy()

    return run


def paddle(folder):
    from paddle import inference

    config = inference.Config(str(folder / "model.json"), str(folder / "model.pdiparams"))
    config.disable_glog_info()
    config.disable_onednn()
    config.set_cpu_math_library_num_threads(1)
    predictor = inference.create_predictor(config)

    def run(indices, values):
        predictor.get_input_handle("indices").copy_from_cpu(indices)
        predictor.get_input_handle("values").copy_from_cpu(values)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run


def export(folder):
    """Writes the Paddle model that both the server and Paddle's own predictor load."""
    from paddle import jit, nn, sparse
    from paddle.static import InputSpec

    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stack = nn.Sequential()
            for place, (weight, stride, key) in enumerate(layers()):
                sizes, options = (*weight.shape[-2:], 3), {"padding": 1, "bias_attr": False}
                if stride == 1:
                    conv = sparse.nn.SubmConv3D(*sizes, key=key, **options)
                else:
                    conv = sparse.nn.Conv3D(*sizes, stride, **options)
                conv.weight.set_value(weight)
                self.stack.add_sublayer(str(place), nn.Sequential(conv, sparse.nn.ReLU()))

        def forward(self, indices, values):
            y = self.stack(sparse.sparse_coo_tensor(indices, values, list(SHAPE)))
            return y.indices(), y.values()

    specs = [InputSpec([4, -1], "int32", "indices"), InputSpec([-1, FEATURES], "float32", "values")]
    jit.save(jit.to_static(Net(), input_spec=specs, full_graph=True), str(folder / "model"))


ENGINES = {
    "kernels": kernels,
    "kernels-2": partial(kernels, threads=2),
    "released": released,
    "voxelise": voxelise,
    "spconv": spconv,
    "paddle": paddle,
}
