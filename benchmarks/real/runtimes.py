"""Each runtime called directly: a file is opened as a function from inputs to the first output."""

import sys
import warnings


def onnx_runtime(file, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def open_vino(file, threads):
    sys.modules["openvino_telemetry"] = None  # Or the import would start it.
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "ENABLE_CPU_PINNING": False,  # Several copies would all take the first core.
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(str(file), "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def paddle_predictor(file, threads):
    warnings.filterwarnings("ignore", "No ccache found")
    import paddle

    paddle.disable_signal_handler()
    config = paddle.inference.Config(str(file), str(file.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.enable_onednn()
    config.enable_memory_optim()
    config.set_cpu_math_library_num_threads(threads)
    predictor = paddle.inference.create_predictor(config)
    sources = {name: predictor.get_input_handle(name) for name in predictor.get_input_names()}
    result = predictor.get_output_handle(predictor.get_output_names()[0])

    def run(inputs):
        for name, tensor in inputs.items():
            sources[name].copy_from_cpu(tensor)
        predictor.run()
        return result.copy_to_cpu()

    return run


RUNTIMES = {"onnxruntime": onnx_runtime, "openvino": open_vino, "paddle": paddle_predictor}
"""By the names that `/models` gives."""
