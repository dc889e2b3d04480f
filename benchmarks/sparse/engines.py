"""The net in each library: a function from indices and values to indices and values.

Each imports its library when called, because no environment holds all three.
"""

from benchmarks.sparse.net import FEATURES, GRID, SHAPE, layers


def kernels(folder):
    from oarlock.backends import sparse

    convs = [
        sparse.Conv(layer.weight, strides=[layer.stride] * 3, paddings=[1] * 3, subm=layer.stride == 1)
        for layer in layers()
    ]

    def run(indices, values):
        x = sparse.SparseTensor.from_indices(indices, values, SHAPE)
        for conv in convs:
            x = sparse.relu(conv(x))
        return x.indices(indices.dtype), x.values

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


ENGINES = {"kernels": kernels, "spconv": spconv, "paddle": paddle}
