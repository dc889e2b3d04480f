"""Text on a real server: the native routes, and the real openai and cohere packages."""

import json
from concurrent.futures import ThreadPoolExecutor

import cohere
import httpx
import numpy as np
import openai
import pytest

import oarlock
from support import text_cases as cases
from support import text_models
from support.server import Server, arrays, wait_for

EXPECTED = json.loads(cases.EXPECTED.read_text())
KEY = "a-key-for-every-model"
KEYS = """\
slow: {key: a-key-with-a-low-rate, requests_per_second: 0.001}
narrow: {key: a-key-for-one-model, models: [tiny]}
"""
DENSE = [{"type": f"sentence_transformers.models.{kind}"} for kind in ("Transformer", "Dense")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("text") / "models"
    text_models.embedder(root / "minilm")
    text_models.reranker(root / "marco")
    text_models.tiny_embedder(root / "tiny")
    text_models.tiny_embedder(root / "dense", {"modules.json": DENSE})
    text_models.tiny_embedder(root / "broken", {"model.yaml": "text: {tokenizer: gone.json}"})
    text_models.tiny_scorer(root / "mood", 2, {"config.json": {"id2label": {"0": "sad", "1": "glad"}}})
    (keys := root.with_name("keys.yaml")).write_text(KEYS)
    flags = ("--keys-file", keys, "--max-body-mb", 2)
    headers = {"authorization": f"Bearer {KEY}"}
    with Server(root, *flags, env={"OARLOCK_API_KEY": KEY}, http={"headers": headers}) as server:
        yield server


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=90) as client:
        yield client


@pytest.fixture(scope="module")
def open_ai(server):
    with openai.DefaultHttpxClient(trust_env=False) as client:
        yield lambda key=KEY: openai.OpenAI(
            base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=client
        )


def assert_embeddings(vectors, places=slice(None)):
    expected = np.array(EXPECTED["as published"])[places]
    np.testing.assert_allclose(np.array(vectors)[:, :: EXPECTED["stride"]], expected, rtol=0, atol=1e-4)


def embed(server, texts, model="minilm", **keys):
    return server.http.post("/embed", json={"model": model, "input": texts, **keys})


def test_embed_matches_sentence_transformers_and_says_what_it_cut(server):
    results = embed(server, cases.TEXTS).json()["results"]
    assert_embeddings([result["embedding"] for result in results])
    cut = [result["tokens"] for result in results if result.get("truncated")]
    assert (results[1]["tokens"], cut) == (2, [256, 256])
    assert "Item 7: The text is longer" in embed(server, cases.TEXTS[:7], truncate=False).json()["error"]


def test_text_also_goes_to_classify_and_predict(server):
    reply = server.http.post("/classify?top_k=1", content="bad boat", headers={"content-type": "text/plain"})
    [result] = reply.json()["results"]
    assert result == {"labels": [{"label": "sad", "index": 0, "score": pytest.approx(0.880797)}], "tokens": 4}
    body = {"model": "mood", "input": {"text": ["good", "good good"], "text_pair": ["bad bad", "good"]}}
    assert arrays(server.http.post("/predict", json=body))["logits"].tolist() == [[1, -1], [-3, 3]]
    reply = server.http.post(
        "/predict", json={"model": "mood", "input": {"text": ["", "good " * 600]}}
    ).json()
    assert (reply["tokens"], reply["truncated"]) == ([2, 512], True)


def test_a_dense_module_is_named_and_the_model_still_serves_tensors(server):
    assert "'Dense' module" in embed(server, "good", "dense").json()["error"]
    assert any("'Dense' module" in note for note in server.model("dense")["notes"])
    assert server.post("dense", {"input_ids": [[4]], "attention_mask": [[1]]}).status_code == 200


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_openai_gets_the_same_embeddings_in_base64_and_as_floats(server, open_ai, options):
    reply = open_ai().embeddings.create(model="minilm", input=cases.TEXTS, user="someone", **options)
    assert_embeddings([entry.embedding for entry in reply.data])
    assert [entry.index for entry in reply.data] == list(range(len(cases.TEXTS)))
    assert [entry.index for entry in reply.data if getattr(entry, "truncated", False)] == [6, 7]
    tokens = sum(result["tokens"] for result in embed(server, cases.TEXTS).json()["results"])
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == ("minilm", tokens, tokens)


def test_openai_gets_unit_vectors_where_the_export_gives_others(server, open_ai):
    own = np.array(embed(server, "good boat", "tiny").json()["results"][0]["embedding"])
    unit = open_ai().embeddings.create(model="tiny", input="good boat").data[0].embedding
    assert np.linalg.norm(own) > 2
    np.testing.assert_allclose(unit, own / np.linalg.norm(own), atol=1e-6)


def test_a_file_as_the_reply_says_that_text_was_cut(server):
    with oarlock.Client(server.url, api_key=KEY) as client:
        assert [client.predict("mood", text=["good " * words]).truncated for words in (1, 600)] == [
            False,
            True,
        ]


def test_a_text_that_is_refused_can_be_marked_among_the_others(server):
    results = embed(server, ["good", "good " * 600, "bad"], "tiny", truncate=False, on_error="mark").json()[
        "results"
    ]
    assert [result.get("code") for result in results] == [None, "invalid_input", None]
    assert results[2] == embed(server, "bad", "tiny").json()["results"][0]


def test_dimensions_cuts_and_then_normalises(open_ai):
    whole, short = (
        np.array(open_ai().embeddings.create(model="minilm", input="A boat", **options).data[0].embedding)
        for options in ({}, {"dimensions": 64})
    )
    np.testing.assert_allclose(short, whole[:64] / np.linalg.norm(whole[:64]), atol=1e-6)


def test_openai_lists_the_models_that_a_key_may_use(open_ai):
    assert [model.id for model in open_ai().models.list()] == ["dense", "marco", "minilm", "mood", "tiny"]
    narrow = open_ai("a-key-for-one-model")
    assert list(narrow.models.list()) == [narrow.models.retrieve("tiny")]
    with pytest.raises(openai.NotFoundError) as hidden:
        narrow.models.retrieve("minilm")
    with pytest.raises(openai.AuthenticationError) as refused:
        open_ai("wrong").models.list()
    assert (hidden.value.code, refused.value.type) == ("not_found", "authentication_error")


@pytest.mark.parametrize(
    ("key", "request_", "status", "kind", "message"),
    [
        (KEY, {"input": []}, 400, openai.BadRequestError, "one or more"),
        (KEY, {"input": [[9906, 1917], [13]]}, 400, openai.BadRequestError, "Token ids are refused"),
        (KEY, {"input": ["a"] * 2049}, 400, openai.BadRequestError, "at most 2048"),
        (KEY, {"dimensions": 3}, 400, openai.BadRequestError, "gives only 2"),
        (KEY, {"model": "marco"}, 400, openai.BadRequestError, "cannot embed"),
        ("wrong", {}, 401, openai.AuthenticationError, "key is wrong"),
        (KEY, {"model": "text-embedding-3-small"}, 404, openai.NotFoundError, "no model"),
        (KEY, {"input": "a" * (3 << 20)}, 413, openai.APIStatusError, "--max-body-mb"),
        ("a-key-with-a-low-rate", {}, 429, openai.RateLimitError, ""),
        (KEY, {"model": "broken"}, 503, openai.InternalServerError, "broken"),
    ],
)
def test_openai_raises_its_own_errors(open_ai, key, request_, status, kind, message):
    with pytest.raises(kind) as raised:
        for _ in range(2):  # A rate allows the first.
            open_ai(key).embeddings.create(**{"model": "tiny", "input": "good"} | request_)
    assert (raised.value.status_code, set(raised.value.body)) == (
        status,
        {"message", "type", "param", "code"},
    )
    assert message in raised.value.body["message"]


def assert_ranked(results, count):
    scores = 1 / (1 + np.exp(-np.array(EXPECTED["scores"][: len(cases.DOCUMENTS)])))
    best = np.argsort(-scores)[:count]
    assert [result.index for result in results] == best.tolist()
    np.testing.assert_allclose([result.relevance_score for result in results], scores[best], rtol=1e-3)


def test_cohere_v1_ranks_as_the_cross_encoder_does(server, http):
    client = cohere.Client(KEY, base_url=server.url, httpx_client=http)
    documents = [cases.DOCUMENTS[0], *({"text": text, "page": "7"} for text in cases.DOCUMENTS[1:])]
    reply = client.rerank(query=cases.QUERY, documents=documents, return_documents=True)
    assert_ranked(reply.results, len(documents))
    assert [each.document.text for each in reply.results] == [cases.DOCUMENTS[r.index] for r in reply.results]
    assert [each.index for each in reply.results if getattr(each, "truncated", False)] == [4]
    titled = [{"title": text} for text in cases.DOCUMENTS]
    assert_ranked(
        client.rerank(query=cases.QUERY, documents=titled, rank_fields=["title"], top_n=1).results, 1
    )


def test_v2_takes_the_keys_that_litellm_sends(server):
    body = {"model": "marco", "query": "a", "documents": ["b"], "return_documents": True, "rank_fields": None}
    assert server.http.post("/v2/rerank", json=body).json()["results"][0]["document"] == {"text": "b"}


def test_cohere_v2_ranks_and_cuts_documents(server, http):
    client = cohere.ClientV2(KEY, base_url=server.url, httpx_client=http)
    assert_ranked(
        client.rerank(model="marco", query=cases.QUERY, documents=cases.DOCUMENTS, top_n=2).results, 2
    )
    reply = client.rerank(
        model="marco", query="Berlin", documents=["Berlin is big", "Berlin is"], max_tokens_per_doc=2
    )
    assert reply.results[0].relevance_score == pytest.approx(reply.results[1].relevance_score, abs=1e-4)
    assert reply.meta.tokens.input_tokens == 12


@pytest.mark.parametrize("version", [cohere.Client, cohere.ClientV2])
@pytest.mark.parametrize(
    ("key", "request_", "kind", "code"),
    [
        (KEY, {"documents": []}, cohere.BadRequestError, "invalid_input"),
        (KEY, {"documents": [{"title": "no text"}]}, cohere.BadRequestError, "invalid_input"),
        (KEY, {"model": "minilm"}, cohere.BadRequestError, "invalid_input"),
        ("wrong", {}, cohere.UnauthorizedError, "unauthorized"),
        (KEY, {"model": "rerank-v3.5"}, cohere.NotFoundError, "not_found"),
        (KEY, {"query": "a" * (3 << 20)}, cohere.core.ApiError, "too_large"),
        ("a-key-with-a-low-rate", {}, cohere.TooManyRequestsError, "rate_limited"),
        (KEY, {"model": "broken"}, cohere.ServiceUnavailableError, "unavailable"),
    ],
)
def test_cohere_raises_its_own_errors(server, http, version, key, request_, kind, code):
    client, plain = version(key, base_url=server.url, httpx_client=http), {"query": "a", "documents": ["b"]}
    with pytest.raises(kind) as raised:
        for _ in range(2):
            client.rerank(**{"model": "marco"} | plain | request_, request_options={"max_retries": 0})
    body = dict(raised.value.body)
    assert (body["code"], body["message"][-1] in ".?") == (code, True)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/embed", {"model": "tiny", "input": "good \ud83d"}),
        ("/v1/embeddings", {"model": "tiny", "input": ["good", "\ude00"]}),
        ("/v2/rerank", {"query": "a", "documents": ["\ud83d"]}),
    ],
)
def test_half_a_surrogate_pair_is_refused(server, path, body):
    reply = server.http.post(path, content=json.dumps(body))
    assert reply.status_code == 400
    assert "half of a surrogate pair" in reply.text


def test_2048_texts_are_split_and_neither_starve_nor_change_short_requests(server, open_ai):
    places = [0, 1, 2, 1] * 512
    runs = server.metric("oarlock_batch_size_count", model="minilm")
    with ThreadPoolExecutor(1) as pool:
        many = pool.submit(
            open_ai().embeddings.create, model="minilm", input=[cases.TEXTS[at] for at in places]
        )
        wait_for(lambda: server.metric("oarlock_batch_size_count", model="minilm") > runs, "its first batch")
        for at in (0, 3, 5):
            assert_embeddings([embed(server, cases.TEXTS[at]).json()["results"][0]["embedding"]], [at])
        assert not many.done()
    assert_embeddings([entry.embedding for entry in many.result().data], places)
