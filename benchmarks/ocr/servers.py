"""`paddlex --serve` on a folder of models, and the requests that it and Oarlock are both sent."""

import base64
import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from benchmarks.clients import HOST, HttpClient
from benchmarks.peer_environments import peer_environment
from benchmarks.servers import serving
from benchmarks.wire import Request

JSON = {"Content-Type": "application/json"}


@dataclass(frozen=True)
class OcrServer:
    """Both are sent the same bodies, in PaddleX's format."""

    client: HttpClient
    ocr_path: str

    def read(self, body):
        return json.loads(self.client.call(Request(self.ocr_path, JSON, body)))["result"]


def ocr_body(file, **options):
    keys = {"file": base64.b64encode(file).decode(), "fileType": 0 if file.startswith(b"%PDF") else 1}
    return json.dumps(keys | options).encode()


def texts(result):
    """The lines of each page."""
    return [page["prunedResult"]["rec_texts"] for page in result["ocrResults"]]


def reader_of(oarlock):
    return OcrServer(oarlock.client, "/paddlex/ocr/ocr")


@contextlib.contextmanager
def paddlex(repository):
    """Its stock pipeline, but with the detection size that the export names and no document models."""

    def module(name, folder, **settings):
        export = yaml.safe_load((repository / folder / "inference.yml").read_bytes())
        place = {"model_name": export["Global"]["model_name"], "model_dir": str(repository / folder)}
        return {"module_name": name, **place, **settings}

    size = {"limit_side_len": 960, "limit_type": "max", "max_side_limit": 4000}
    modules = {
        "TextDetection": module(
            "text_detection", "det", **size, thresh=0.3, box_thresh=0.6, unclip_ratio=1.5
        ),
        "TextRecognition": module("text_recognition", "rec", batch_size=6, score_thresh=0.0),
    }
    if (repository / "cls").exists():
        modules["TextLineOrientation"] = module("textline_orientation", "cls", batch_size=6)
    pipeline = {
        "pipeline_name": "OCR",
        "text_type": "general",
        "use_doc_preprocessor": False,
        "use_textline_orientation": "TextLineOrientation" in modules,
        "SubModules": modules,
        "Serving": {"visualize": False},
    }
    file = Path(f"{repository}.yaml")
    file.write_text(yaml.safe_dump(pipeline))
    command = [
        peer_environment("paddlex") / "bin" / "paddlex",
        "--serve",
        "--pipeline",
        file,
        "--device",
        "cpu",
    ]
    variables = {
        "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True",
        "PADDLE_PDX_CACHE_HOME": f"{repository}.paddlex",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "1",
    }
    with serving(lambda port, _: [*command, "--host", HOST, "--port", port], "/health", variables) as server:
        yield OcrServer(server.client, "/ocr")
