"""Against the answers that references/sentence_transformers_text.py has recorded."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer as LibraryTokenizer

from oarlock.tasks import text
from oarlock.tasks.items import Options, Text
from oarlock.tasks.text.tokenizing import Tokenizer
from support import text_cases as cases
from support import text_models
from support.downloads import minilm
from support.loaded_tasks import Loaded

EXPECTED = json.loads(cases.EXPECTED.read_text())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minilm")
    (folder / "model.onnx").symlink_to(minilm())
    return Loaded(text.find, folder).model


@pytest.mark.parametrize("variant", cases.VARIANTS)
def test_embeddings_match_sentence_transformers(model, tmp_path, variant):
    loaded = Loaded(text.find, cases.embedder_files(tmp_path, variant), model)
    vectors = np.array([loaded.results(Text(each))[0]["embedding"] for each in cases.TEXTS])
    np.testing.assert_allclose(vectors[:, :: EXPECTED["stride"]], EXPECTED[variant], rtol=0, atol=1e-4)


def test_scores_match_the_cross_encoder(tmp_path):
    loaded = Loaded(text.find, text_models.reranker(tmp_path))
    scores = [loaded.results(Text(*pair))[0]["score"] for pair in cases.PAIRS]
    np.testing.assert_allclose(scores, EXPECTED["scores"], rtol=0, atol=1e-3)


@pytest.fixture(scope="module")
def library():
    tokenizer = LibraryTokenizer.from_file(str(minilm("tokenizer.json")))
    tokenizer.no_padding()
    return tokenizer, minilm("tokenizer.json")


pieces = st.sampled_from(
    ["boat ", "unrowable", " " * 700, "x" * 150, "船", "🚣 ", "[SEP]", "é", "a b c d " * 40]
)
texts = st.lists(pieces, max_size=12).map("".join)


@given(first=texts, second=st.none() | texts, length=st.integers(4, 40), cuts_start=st.booleans())
def test_reading_only_part_of_a_text_gives_the_librarys_tokens(library, first, second, length, cuts_start):
    tokenizer, file = library
    if second is not None and length % 2 == 0:
        length += 1  # With odd room, which long text gets the last place rests on an estimate.
    tokenizer.no_truncation()
    whole = tokenizer.encode(first, second)
    tokenizer.enable_truncation(length, direction="left" if cuts_start else "right")
    expected = tokenizer.encode(first, second)
    tokens = Tokenizer(file, length, cuts_start=cuts_start).encode(first, second, Options())
    assert (tokens.ids, tokens.type_ids) == (expected.ids, expected.type_ids)
    assert tokens.truncated == (len(whole) > length)
