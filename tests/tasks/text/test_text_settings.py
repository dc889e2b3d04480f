"""What an exporter's files and model.yaml make of a text model. A tiny embedder's vector is [id, 1]."""

import math

import pytest

from oarlock.errors import InvalidInput, LoadError, ModelError
from oarlock.tasks import text
from oarlock.tasks.base import Unhonoured
from oarlock.tasks.items import Text
from support import onnx_models
from support.loaded_tasks import Loaded
from support.text_models import by_table, splade, tiny, tiny_embedder, tiny_scorer

SEQUENCE = {"architectures": ["BertForSequenceClassification"]}
SENTIMENT = SEQUENCE | {"id2label": {"1": "liked", "0": "disliked"}}
IDENTITY = "torch.nn.modules.linear.Identity"
SIGMOID_OF_2 = 1 / (1 + math.exp(-2))


def modules(*kinds):
    return [
        {"path": f"{at}_{kind}", "type": f"sentence_transformers.{kind}"} for at, kind in enumerate(kinds)
    ]


def embed(loaded, words, **options):
    [result] = loaded.results(Text(words), **options)
    return result | {"embedding": pytest.approx(result["embedding"].tolist())}


def test_model_yaml_wins_over_the_exporters_files(tmp_path):
    files = {
        "modules.json": modules("Transformer", "Pooling", "Normalize"),
        "1_Pooling/config.json": {"pooling_mode": "cls"},
        "sentence_bert_config.json": {"max_seq_length": 9, "do_lower_case": True},
    }
    folder = tiny_embedder(tmp_path, files)
    unit = [2 / 5**0.5, 1 / 5**0.5]
    assert embed(Loaded(text.find, folder), "good") == {"embedding": unit, "tokens": 3}
    loaded = Loaded(text.find, folder, text={"pooling": "max", "normalize": False, "max_tokens": 4})
    assert embed(loaded, "good BOAT query") == {"embedding": [6, 1], "tokens": 4, "truncated": True}
    with pytest.raises(InvalidInput, match="longer than the model's 4 tokens"):
        embed(loaded, "good boat query", truncate=False)


@pytest.mark.parametrize(
    ("files", "tokens"),
    [
        ({}, 512),
        ({"tokenizer_config.json": {"model_max_length": 1e30}, "config.json": {"n_positions": 70}}, 70),
        ({"tokenizer_config.json": {"model_max_length": 60}, "config.json": {"n_positions": 70}}, 60),
        ({"config.json": {"max_position_embeddings": 66, "model_type": "roberta"}}, 64),
        ({"sentence_bert_config.json": {"max_seq_length": 99}, "config.json": {"n_positions": 70}}, 70),
    ],
)
def test_the_length_is_the_exporters_and_never_the_one_saved_in_the_tokenizer(tmp_path, files, tokens):
    assert embed(Loaded(text.find, tiny_embedder(tmp_path, files)), "good " * 600)["tokens"] == tokens


def test_a_fixed_length_is_padded_and_the_padding_is_not_pooled(tmp_path):
    loaded = Loaded(text.find, tiny_embedder(tmp_path, length=5))
    assert loaded.tensors(Text("good"))["attention_mask"].tolist() == [[1, 1, 1, 0, 0]]
    assert embed(loaded, "good") == {"embedding": [3, 1], "tokens": 3}
    assert embed(loaded, "good " * 9)["tokens"] == 5


def test_prompts_go_by_name(tmp_path):
    files = {"config_sentence_transformers.json": {"prompts": {"query": "query "}}}
    loaded = Loaded(text.find, tiny_embedder(tmp_path, files))
    assert embed(loaded, "good", prompt="query") == {"embedding": [4, 1], "tokens": 4}
    with pytest.raises(InvalidInput, match="no prompt 'querry'; did you mean 'query'"):
        embed(loaded, "good", prompt="querry")


def test_a_graph_that_holds_every_module_gives_its_own_embedding(tmp_path):
    files = {"modules.json": modules("Transformer", "Pooling", "Dense")}
    folder = tiny_scorer(tmp_path, 2, files, output="sentence_embedding")
    assert embed(Loaded(text.find, folder), "good good")["embedding"] == [-2, 2]
    with pytest.raises(LoadError, match="pooling and normalising cannot be changed"):
        Loaded(text.find, folder, text={"pooling": "cls"})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules.json": modules("Transformer", "Pooling", "Dense")}, "modules.json lists a 'Dense' module"),
        ({"modules.json": modules("Transformer", "Pooling")}, "1_Pooling/config.json is missing"),
        ({"1_Pooling/config.json": {"pooling_mode": "median"}}, "pooling mode 'median'"),
        ({"modules.json": {"not": "a list"}}, "modules.json"),
        ({"tokenizer.json": "{"}, "tokenizer.json is not a file that"),
        ({"sentence_bert_config.json": {"modality_config": {"message": {}}}}, "chat template"),
        ({"config_sentence_transformers.json": {"default_prompt_name": "gone"}}, "no prompt 'gone'"),
    ],
)
def test_what_cannot_be_honoured_is_named(tmp_path, files, message):
    with pytest.raises(Unhonoured, match=message):
        Loaded(text.find, tiny_embedder(tmp_path, files))


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"text": {"tokenizer": "other.json"}}, "no tokenizer file 'other.json'"),
        ({"text": {"max_tokens": 71}}, "takes at most 70"),
        ({"text": {"max_tokens": 2}}, "leaves no room"),
        ({"text": {"pooling": "cls"}, "task": "classify"}, "are for models whose task is embed"),
        ({"task": "rerank"}, "one score for a pair, not 2"),
        ({"labels": ["a", "b", "c"]}, "3 labels, but logits has 2 classes"),
    ],
)
def test_a_key_of_model_yaml_that_cannot_be_honoured_fails_the_load(tmp_path, manifest, message):
    folder = tiny_scorer(tmp_path, 2, {"config.json": SENTIMENT | {"n_positions": 70}})
    with pytest.raises(LoadError, match=message):
        Loaded(text.find, folder, **manifest)


def test_an_input_that_a_tokenizer_cannot_fill_is_named(tmp_path):
    graph = "g (int64[N, T] input_ids, float[N, 4] bbox) => (float[N, 4] y) { y = Identity(bbox) }"
    with pytest.raises(Unhonoured, match="cannot fill the model's input 'bbox'"):
        Loaded(text.find, tiny(tmp_path, graph))
    onnx_models.scale(tmp_path)
    assert Loaded(text.find, tmp_path).task is None


@pytest.mark.parametrize(
    ("config", "manifest", "best"),
    [
        (SENTIMENT, {}, ("liked", 1 / (1 + math.exp(-4)))),
        (SENTIMENT | {"problem_type": "multi_label_classification"}, {}, ("liked", SIGMOID_OF_2)),
        (SENTIMENT, {"labels": ["no", "yes"], "text": {"activation": "sigmoid"}}, ("yes", SIGMOID_OF_2)),
    ],
)
def test_labels_come_with_probabilities(tmp_path, config, manifest, best):
    loaded = Loaded(text.find, tiny_scorer(tmp_path, 2, {"config.json": config}), **manifest)
    label = {"label": best[0], "index": 1, "score": pytest.approx(best[1])}
    assert loaded.results(Text("good good boat"), top_k=1) == [{"labels": [label], "tokens": 5}]


@pytest.mark.parametrize(
    ("files", "score"),
    [
        ({"config.json": SEQUENCE}, SIGMOID_OF_2),
        ({"config.json": SEQUENCE | {"sentence_transformers": {"activation_fn": IDENTITY}}}, 2),
        ({"config_sentence_transformers.json": {"activation_fn": IDENTITY}}, 2),
    ],
)
def test_one_logit_makes_a_reranker_with_the_exporters_activation(tmp_path, files, score):
    loaded = Loaded(text.find, tiny_scorer(tmp_path, 1, files))
    assert loaded.results(Text("good", "good bad"), max_pair_tokens=1) == [
        {"score": pytest.approx(score), "relevance": pytest.approx(0.880797), "tokens": 5, "truncated": True}
    ]


def test_a_model_with_another_head_takes_text_only_as_tokens(tmp_path):
    files = {"config.json": {"architectures": ["BertForTokenClassification"], "pad_token_id": 7}}
    loaded = Loaded(text.find, tiny_embedder(tmp_path, files, output="logits"))
    joined = loaded.task.join([loaded.tensors(Text(words)) for words in ("", "good bad")])
    assert loaded.task.route is None
    assert joined["input_ids"].tolist() == [[2, 3, 7, 7], [2, 4, 5, 3]]
    assert joined["attention_mask"].tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]


@pytest.mark.parametrize(("piece", "tokens"), [("good ", 512), (" ", 2), ("a", 3)])
def test_only_the_start_of_a_huge_text_is_read_and_the_result_says_so(tmp_path, piece, tokens):
    loaded, unreadable_end = Loaded(text.find, tiny_embedder(tmp_path)), "\ud83d"
    result = embed(loaded, piece * 200_000 + unreadable_end)
    assert (result["tokens"], result["truncated"]) == (tokens, True)
    with pytest.raises(InvalidInput, match="longer than"):
        embed(loaded, piece * 200_000, truncate=False)


def test_half_a_surrogate_pair_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="half of a surrogate pair"):
        embed(Loaded(text.find, tiny_embedder(tmp_path)), "good \ud83d")


def test_a_graph_that_ends_in_a_softmax_gets_no_second_one(tmp_path):
    def labels(ending):
        folder = tiny_scorer(tmp_path / ending, 2, {"config.json": SENTIMENT}, ending=ending)
        return Loaded(text.find, folder).results(Text("good"))[0]["labels"]

    assert labels("Softmax") == [
        each | {"score": pytest.approx(each["score"])} for each in labels("Identity")
    ]
    with pytest.raises(ModelError, match="NaN"):
        labels("Sqrt")


CAUSAL = """g (int64[N, T] input_ids, int64[N, T] position_ids, float[N, 1, P, 2] past_key_values_0_key)
    => (float[N, T, 1] last_hidden_state, float[N, 1] pooler_output) {
    sum = Add(input_ids, position_ids) cast = Cast<to = 1>(sum) axes = Constant<value = int64[1] {2}>()
    last_hidden_state = Unsqueeze(cast, axes) one = Constant<value = int64[1] {1}>()
    pooler_output = ReduceSum(cast, one) }"""


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"model_type": "bert"}, (2 + 5 + 5) / 3),
        ({"model_type": "roberta", "pad_token_id": 1}, (4 + 7 + 7) / 3),
        ({"architectures": ["Qwen3ForCausalLM"]}, 3 + 2),
        ({"model_type": "clip_text_model"}, 2 + 5 + 5),
        ({"model_type": "siglip_text_model", "max_position_embeddings": 5}, 2 + 5 + 5 + (7 + 3) + (7 + 4)),
    ],
)
def test_each_family_gets_its_positions_its_padding_its_pooling_and_an_empty_cache(
    tmp_path, config, expected
):
    folder = tiny(tmp_path, CAUSAL, {"config.json": config, "tokenizer_config.json": {"pad_token": "query"}})
    assert embed(Loaded(text.find, folder), "good")["embedding"] == [expected]


def test_no_pooling_is_guessed_for_a_decoder_or_for_a_language_models_scores(tmp_path):
    decoder = tiny(tmp_path / "decoder", CAUSAL, {"config.json": {"model_type": "qwen3"}})
    with pytest.raises(Unhonoured, match="not the mean of its tokens"):
        Loaded(text.find, decoder)
    assert embed(Loaded(text.find, decoder, text={"pooling": "last"}), "good")["embedding"] == [5]
    for folder in (splade(tmp_path / "masked"), by_table(tmp_path / "bare", [[0] * 14] * 14, {}, "output")):
        with pytest.raises(Unhonoured, match="pooling: splade"):
            Loaded(text.find, folder, task="embed")


def test_prompts_in_model_yaml(tmp_path):
    given = {
        "prompts": {"query": "query ", "passage": "boat "},
        "default_prompt": "passage",
        "pooling": "max",
    }
    loaded = Loaded(text.find, tiny_embedder(tmp_path), text=given)
    assert embed(loaded, "good")["embedding"] == [6, 1]
    assert embed(loaded, "good", prompt="query")["embedding"] == [7, 1]
    with pytest.raises(LoadError, match="no prompt 'pasage'"):
        Loaded(text.find, tmp_path, text=given | {"default_prompt": "pasage"})


@pytest.mark.parametrize(
    ("settings", "weight"),
    [
        ({}, math.log1p(4)),
        ({"pooling_strategy": "sum"}, 2 * math.log1p(4)),
        ({"activation_function": "log1p_relu"}, math.log1p(math.log1p(4))),
    ],
)
def test_splade_pools_as_its_module_says(tmp_path, settings, weight):
    files = {
        "modules.json": modules("MLMTransformer", "SpladePooling"),
        "1_SpladePooling/config.json": settings,
    }
    [result] = Loaded(text.find, splade(tmp_path, files)).results(Text("good good"))
    vector = result["sparse_embedding"]
    assert (vector["indices"].tolist(), vector["size"]) == ([2, 3, 4], 14)
    assert vector["values"][2] == pytest.approx(weight)


@pytest.mark.parametrize("module", ["Router", "SparseStaticEmbedding", "SparseAutoEncoder"])
def test_other_sparse_modules_are_refused_by_name(tmp_path, module):
    with pytest.raises(Unhonoured, match=module):
        Loaded(text.find, splade(tmp_path, {"modules.json": modules(module)}))
