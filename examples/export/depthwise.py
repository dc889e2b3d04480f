"""Rebuild depthwise: a 3x3 depthwise convolution from TensorFlow, with random weights.

Needs: pip install tensorflow-cpu tf2onnx
"""

import numpy as np
import tensorflow as tf
import tf2onnx
from model_folder import fresh_folder, repository, save_golden

SAMPLE = (5, 5, 6)


def save_mindspore_case(folder, case, sample, output):
    """The form that MindSpore Lite's benchmark tool reads: raw input bytes, and the output as text."""
    (folder / "golden" / f"{case}.bin").write_bytes(sample.astype("<f4").tobytes())
    header = " ".join(map(str, ["output", output.ndim, *output.shape]))
    values = " ".join(map(str, output.ravel()))
    (folder / "golden" / f"{case}.out").write_text(f"{header}\n{values}\n")


def main():
    folder = fresh_folder(repository(__doc__) / "depthwise")
    rng = np.random.default_rng(0)
    # An array, because a captured tensor would be exported as a second input.
    kernel = rng.normal(size=(3, 3, SAMPLE[-1], 1)).astype(np.float32)
    signature = [tf.TensorSpec([None, *SAMPLE], tf.float32, name="input")]

    @tf.function(input_signature=signature)
    def depthwise(pixels):
        return {"output": tf.nn.depthwise_conv2d(pixels, kernel, strides=[1, 1, 1, 1], padding="SAME")}

    tf2onnx.convert.from_function(depthwise, signature, opset=17, output_path=str(folder / "model.onnx"))

    batch = rng.normal(size=(3, *SAMPLE)).astype(np.float32)
    save_golden(folder, "batch", input=batch, output=depthwise(batch)["output"].numpy())
    single = rng.normal(size=(1, *SAMPLE)).astype(np.float32)
    save_mindspore_case(folder, "single", single, depthwise(single)["output"].numpy())


if __name__ == "__main__":
    main()
