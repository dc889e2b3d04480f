"""LIBRARY JSON_FOLDER LEGACY_FOLDER. A process of its own, since Paddle never forgets a custom op."""

import sys
from pathlib import Path

import paddle
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

from backends.paddle.exports import export, export_legacy, legacy_op

library, json_folder, legacy_folder = sys.argv[1:]
load_op_meta_info_and_register_op(library)
layer = paddle.nn.Linear(3, 3)  # Models with weights also go through the optim cache.


def legacy_cube(x):
    weight = paddle.static.create_parameter(
        [3], "float32", default_initializer=paddle.nn.initializer.Constant(1)
    )
    return legacy_op("cube", {"X": legacy_op("elementwise_mul", {"X": x, "Y": weight})})


def json_cube(x):
    return paddle._C_ops._run_custom_op("cube", x)[0] + 0 * layer(x)


export(Path(json_folder), json_cube, [layer], x=[-1, 3])
export_legacy(Path(legacy_folder), legacy_cube, x=[-1, 3])
