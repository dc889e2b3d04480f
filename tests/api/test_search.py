"""Sparse vectors and entities on a real server: the native routes, TEI's, and the manual's hybrid search."""

import json
import math
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from support import onnx_models, text_models
from support.downloads import environment
from support.server import ROOT, Server

LLAMA_INDEX = """
import sys
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

print(TextEmbeddingsInference("any", f"{sys.argv[1]}/dense").get_text_embedding_batch(["a boat", "a cat"]))
nodes = [NodeWithScore(node=TextNode(text=text)) for text in ("Cats purr.", "Oars move a boat.")]
ranker = TextEmbeddingInference(top_n=1, base_url=f"{sys.argv[1]}/reranker", model_name="reranker")
print(ranker.postprocess_nodes(nodes, query_str="What moves a boat?")[0].text)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    text_models.embedder(folder / "dense")
    text_models.reranker(folder / "reranker")
    text_models.splade(folder / "sparse")
    text_models.tagger(folder / "tagger")
    text_models.tiny_scorer(folder / "mood", 2, {"config.json": {"id2label": {0: "sad", 1: "glad"}}})
    onnx_models.scale(folder / "double", shape="N, 14")
    vector = {"indices": [2, 3, 6, 9], "values": [*np.log1p([2, 3, 6]), 1e-6], "size": 14}
    entities = [{"label": "LOC", "start": 5, "end": 9}]
    for name, result in {"sparse": {"sparse_embedding": vector}, "tagger": {"entities": entities}}.items():
        case = {"input": "boat Oslo" if name == "tagger" else "boat", "results": [result]}
        text_models.write_files(folder / name, {"golden/case.json": case})
    with Server(folder) as running:
        yield running


def tei(server, path, **body):
    return server.http.post(f"/tei/{path}", json=body)


def test_texts_of_any_length_get_their_lone_answers_and_the_matrix_is_an_input(server):
    texts = [" ".join(["good", "boat", "Oslo"][: 1 + at % 3] * (1 + at % 4)) for at in range(48)]
    with oarlock.Client(f"127.0.0.1:{server.port}") as client, ThreadPoolExecutor(8) as pool:
        matrix = client.embed("sparse", texts).to_matrix()
        for at, row in enumerate(matrix.toarray()):
            ids = [2, 3, 4, 6, 8][: 3 + at % 3]
            np.testing.assert_allclose(row, np.bincount(ids, np.log1p(ids), 14), rtol=1e-6)
        np.testing.assert_allclose(client.predict("double", matrix)["y"], 2 * matrix.toarray())
        assert list(pool.map(lambda text: client.entities(None, text)[0], texts)) == client.entities(
            None, texts
        )
    assert "sparse" in server.http.post("/v1/embeddings", json={"model": "sparse", "input": "a"}).text


def test_tei_embeds_with_its_own_defaults(server):
    [unit], [plain] = (
        tei(server, "dense/embed", inputs="a boat", **more).json() for more in ({}, {"normalize": False})
    )
    assert np.linalg.norm(plain) > 2 and unit == pytest.approx(plain / np.linalg.norm(plain), abs=1e-6)
    assert np.shape(tei(server, "dense/", inputs=["a", "b"], dimensions=8).json()) == (2, 8)
    long = "boat " * 300 + "cat " * 300
    cut = [
        tei(server, "dense/embed", inputs=long, truncation_direction=end).json() for end in ("Right", "left")
    ]
    assert cut == [tei(server, "dense/embed", inputs=word * 300).json() for word in ("boat ", "cat ")]
    assert tei(server, "sparse/embed_sparse", inputs="boat").json()[0][2] == {
        "index": 6,
        "value": pytest.approx(math.log(7)),
    }


def test_tei_reranks_and_predicts(server):
    body = {"query": "What moves a boat?", "texts": ["Cats purr.", "Oars move a boat."]}
    best, raw = (
        tei(server, "reranker/rerank", **body, **more).json()[0]
        for more in ({"return_text": True}, {"raw_scores": True})
    )
    assert best == {
        "index": 1,
        "text": body["texts"][1],
        "score": pytest.approx(1 / (1 + math.exp(-raw["score"]))),
    }
    assert tei(server, "mood/predict", inputs=["good", "good"], raw_scores=True).json() == [
        {"label": "glad", "score": 2},
        {"label": "sad", "score": -2},
    ]
    batch = tei(server, "mood/predict", inputs=[["good"], ["bad"]]).json()
    assert [labels[0]["label"] for labels in batch] == ["glad", "sad"]
    info = server.http.get("/tei/dense/info").json()
    assert (info["model_type"], info["max_input_length"]) == ({"embedding": {"pooling": "mean"}}, 256)
    assert server.http.get("/tei/dense/health").status_code == 200


@pytest.mark.parametrize(
    ("path", "body", "status", "kind"),
    [
        ("dense/embed", {"inputs": []}, 400, "Empty"),
        ("dense/embed", {"inputs": [1, 2]}, 422, "Validation"),
        ("dense/embed", {"inputs": "boat " * 999, "truncate": False}, 422, "Validation"),
        ("dense/embed", {"inputs": "a", "prompt_name": "none"}, 422, "Validation"),
        ("mood/predict", {"inputs": ["a", "b", "c"]}, 422, "Validation"),
        ("dense/embed_sparse", {"inputs": "a"}, 424, "Backend"),
        ("double/embed", {"inputs": "a"}, 424, "Backend"),
        ("absent/embed", {"inputs": "a"}, 404, "Validation"),
    ],
)
def test_errors_come_in_teis_envelope(server, path, body, status, kind):
    reply = tei(server, path, **body)
    assert (reply.status_code, reply.json().keys(), reply.json()["error_type"]) == (
        status,
        {"error", "error_type"},
        kind,
    )


def output_of(python, *arguments):
    variables = os.environ | {"PYTHONPATH": str(ROOT / "service"), "no_proxy": "*", "NLTK_DATA": os.devnull}
    return subprocess.run(
        [python, "-c", *arguments], env=variables, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.mark.timeout(900)  # The first run installs the client.
def test_llama_index_embeds_and_reranks(server):
    python = environment(
        "llama-index-embeddings-text-embeddings-inference", "llama-index-postprocessor-tei-rerank"
    )
    vectors, best = output_of(python, LLAMA_INDEX, f"http://127.0.0.1:{server.port}/tei").splitlines()
    np.testing.assert_allclose(
        json.loads(vectors), tei(server, "dense/embed", inputs=["a boat", "a cat"]).json(), atol=1e-5
    )
    assert best == "Oars move a boat."


@pytest.mark.timeout(900)
def test_the_manuals_hybrid_search_runs_with_only_the_clients_three_packages_and_qdrant(server):
    [code] = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/search.md").read_text(), re.DOTALL | re.MULTILINE
    )
    python = environment("numpy", "httpx", "orjson", "qdrant-client")
    assert output_of(python, code.replace("localhost:8000", f"127.0.0.1:{server.port}")).startswith(
        "An oarlock"
    )
