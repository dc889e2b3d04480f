"""Rebuild super-resolution, trained on photographs, and the super-resolution-sigmoid pipeline.

Needs: pip install torch==2.13.0 onnx scikit-image pillow
"""

import numpy as np
import torch
from model_folder import blocks, fresh_folder, repository, save_golden
from PIL import Image
from skimage import data
from torch import nn

SCALE, PATCH, BATCH, STEPS = 3, 24, 8, 3000
TRAINING = ("astronaut", "brick", "chelsea", "coffee", "rocket")
HELD_OUT = "camera"
PIPELINE = """\
steps:
  - {op: sigmoid}
  - {model: super-resolution}
  - {op: sigmoid}
"""
PIPELINE_MANIFEST = """\
golden: {atol: 0.0005, rtol: 0}  # The expected values are stored as float16.
"""


def build():
    first, last = nn.Conv2d(1, 32, 5, padding=2), nn.Conv2d(32, SCALE**2, 3, padding=1)
    middle = [nn.Conv2d(32, 32, 3, padding=1) for _ in range(2)]
    # Start as nearest-neighbour enlargement, carried by channel 0, so that a short training is enough.
    with torch.no_grad():
        for conv in (first, *middle):
            nn.init.orthogonal_(conv.weight, nn.init.calculate_gain("relu"))
            nn.init.dirac_(conv.weight[:1])
            conv.bias.zero_()
        first.weight[1:] -= first.weight[1:].mean(dim=(2, 3), keepdim=True)
        last.weight.zero_()
        last.bias.zero_()
        last.weight[:, 0, 1, 1] = 1
    hidden = [layer for conv in (first, *middle) for layer in (conv, nn.ReLU())]
    return nn.Sequential(*hidden, last, nn.PixelShuffle(SCALE))


def photograph(name):
    """A third-size grey copy of a photograph and the original, as Pillow images."""
    grey = Image.fromarray(getattr(data, name)()).convert("L")
    width, height = grey.width // SCALE, grey.height // SCALE
    large = grey.crop((0, 0, width * SCALE, height * SCALE))
    return large.resize((width, height), Image.Resampling.BICUBIC), large


def tensor(image):
    return torch.from_numpy(np.asarray(image, np.float32) / 255)[None, None]


def random_patch(rng, pairs):
    small, large = pairs[rng.integers(len(pairs))]
    top, left = (rng.integers(side - PATCH + 1) for side in small.shape[2:])
    turns, inverted = int(rng.integers(4)), rng.random() < 0.5
    patches = (
        image[..., top * by : (top + PATCH) * by, left * by : (left + PATCH) * by].rot90(turns, (2, 3))
        for image, by in ((small, 1), (large, SCALE))
    )
    return [1 - patch if inverted else patch for patch in patches]


def train(net, rng):
    pairs = [tuple(map(tensor, photograph(name))) for name in TRAINING]
    optimizer = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        small, large = map(torch.cat, zip(*(random_patch(rng, pairs) for _ in range(BATCH)), strict=True))
        optimizer.zero_grad()
        nn.functional.l1_loss(net(small), large).backward()
        optimizer.step()
        schedule.step()


def psnr(guess, truth):
    return -10 * torch.log10(nn.functional.mse_loss(guess.clamp(0, 1), truth)).item()


def compare_with_bicubic(net):
    small, large = photograph(HELD_OUT)
    ours = psnr(net(tensor(small)), tensor(large))
    bicubic = psnr(tensor(small.resize(large.size, Image.Resampling.BICUBIC)), tensor(large))
    print(f"PSNR on the held-out photograph: {ours:.2f} dB, against {bicubic:.2f} dB for bicubic")
    if ours <= bicubic:
        raise SystemExit("The net is no better than bicubic enlargement.")


def export(net, rng, folder):
    for case, shape in {"square": (1, 1, 24, 24), "wide-pair": (2, 1, 12, 20)}.items():
        image = blocks(rng, shape, 2, 0, 1)
        save_golden(folder, case, image=image, output=net(torch.from_numpy(image)).numpy())
    torch.onnx.export(
        net,
        (torch.zeros(1, 1, PATCH, PATCH),),
        folder / "model.onnx",
        input_names=["image"],
        output_names=["output"],
        dynamic_axes={
            "image": {0: "batch", 2: "height", 3: "width"},
            "output": {0: "batch", 2: "output_height", 3: "output_width"},
        },
        opset_version=17,
        dynamo=False,
    )


def export_pipeline(net, rng, folder):
    (folder / "pipeline.yaml").write_text(PIPELINE)
    image = blocks(rng, (1, 1, 224, 224), 32, -3, 3)
    output = net(torch.from_numpy(image).sigmoid()).sigmoid()
    save_golden(folder, "squares", image=image, output=output.numpy().astype(np.float16))


def main():
    models = repository(__doc__)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The weights then do not depend on the number of cores.
    rng = np.random.default_rng(0)
    net = build()
    train(net, rng)
    net.eval().requires_grad_(False)
    compare_with_bicubic(net)
    export(net, rng, fresh_folder(models / "super-resolution"))
    export_pipeline(net, rng, fresh_folder(models / "super-resolution-sigmoid", PIPELINE_MANIFEST))


if __name__ == "__main__":
    main()
