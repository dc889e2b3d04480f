"""infinity's own command. Its optimum imports some of PyTorch's exporter from where that no longer is."""

import torch.onnx.symbolic_opset14 as old_place
from torch.onnx._internal.torchscript_exporter import symbolic_opset14

vars(old_place).update(
    {name: each for name, each in vars(symbolic_opset14).items() if not name.startswith("__")}
)

from infinity_emb.cli import cli  # noqa: E402

cli()
