"""Record what sentence-transformers answers, for the tests of text to compare with.

Run it in an environment that has sentence-transformers. It keeps every 48th value of an embedding;
give 1 as its argument to keep them all.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import sentence_transformers

from support import text_cases as cases


def rounded(values):
    return [round(float(value), 6) for value in values]


def embeddings(variant, stride):
    with tempfile.TemporaryDirectory() as scratch:
        folder = cases.embedder_files(Path(scratch), variant)
        cases.copy_files(cases.EMBEDDER, folder, ["model.safetensors"])
        model = sentence_transformers.SentenceTransformer(scratch, device="cpu")
        return [rounded(vector[::stride]) for vector in model.encode(cases.TEXTS, batch_size=1)]


def main(stride=48):
    reranker = sentence_transformers.CrossEncoder(cases.RERANKER, device="cpu")
    record = {
        "sentence-transformers": sentence_transformers.__version__,
        "stride": stride,
        "scores": rounded(reranker.predict(cases.PAIRS)),
        **{variant: embeddings(variant, stride) for variant in cases.VARIANTS},
    }
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    cases.EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
