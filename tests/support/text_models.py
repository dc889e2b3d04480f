"""Text models: MiniLM as an embedder and as a reranker, and tiny ones whose answers are known."""

import json
import os
import shutil

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from support import onnx_models
from support.downloads import CACHE, minilm
from support.text_cases import RERANKER, copy_files, embedder_files

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "boat", "query"]
# Each token's vector is its id and 1. The logits are minus and plus the goods less the bads.
_VECTORS = "table = Constant<value = float[8, 2] {0,1, 1,1, 2,1, 3,1, 4,1, 5,1, 6,1, 7,1}>()"
_SIGNS = {
    1: "float[8, 1] {9, 0, 0, 0, 1, -1, 0, 0}",
    2: "float[8, 2] {9,0, 0,0, 0,0, 0,0, -1,1, 1,-1, 0,0, 0,0}",
}


def embedder(folder):
    """MiniLM with the files that its authors publish, laid out as on the hub."""
    embedder_files(folder, "as published")
    (folder / "onnx").mkdir()
    shutil.copyfile(minilm(), folder / "onnx" / "model.onnx")
    return folder


def reranker(folder):
    copy_files(RERANKER, folder, ["config.json", "tokenizer.json", "tokenizer_config.json"])
    graph = CACHE / "ms-marco-MiniLM-L6-v2.onnx"
    if not graph.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = graph.with_suffix(f".{os.getpid()}.onnx")
        onnx.save(_reranker_graph(), unfinished)
        unfinished.rename(graph)
    shutil.copyfile(graph, folder / "model.onnx")
    return folder


def _reranker_graph():
    """Exporting would need PyTorch. The embedder has the same layers, so it takes the weights and a head."""
    weights = load_file(hf_hub_download(RERANKER, "model.safetensors"))
    model = onnx.load(minilm())
    graph = model.graph
    layers = {node.input[1]: node.name for node in graph.node if node.op_type == "MatMul"}
    for tensor in graph.initializer:
        if tensor.name in layers:  # Such as /encoder/layer.0/output/dense/MatMul.
            array = weights["bert" + layers[tensor.name].replace("/", ".").replace("MatMul", "weight")].T
        else:
            array = weights[f"bert.{tensor.name}"]
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    head = [f"{layer}.{part}" for layer in ("bert.pooler.dense", "classifier") for part in ("weight", "bias")]
    graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in head)
    graph.initializer.append(helper.make_tensor("first", onnx.TensorProto.INT64, [], [0]))
    graph.node.extend(
        [
            helper.make_node("Gather", ["last_hidden_state", "first"], ["cls"], axis=1),
            helper.make_node("Gemm", ["cls", *head[:2]], ["dense"], transB=1),
            helper.make_node("Tanh", ["dense"], ["pooled"]),
            helper.make_node("Gemm", ["pooled", *head[2:]], ["logits"], transB=1),
        ]
    )
    graph.output[0].CopyFrom(
        helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch_size", 1])
    )
    return model


def write_files(folder, files):
    """Text as it is, and anything else as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def tiny(folder, graph, files=None):
    onnx_models.save(folder, graph)
    tokenizer = Tokenizer(models.WordLevel({word: id_ for id_, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.enable_padding(length=50)  # As real files have it.
    tokenizer.enable_truncation(50)
    tokenizer.save(str(folder / "tokenizer.json"))
    return write_files(folder, files or {})


def tiny_embedder(folder, files=None, length="T", output="last_hidden_state"):
    inputs = f"int32[N, {length}] input_ids, int32[N, {length}] attention_mask"
    body = f"{_VECTORS} {output} = Gather(table, input_ids)"
    graph = f"g ({inputs}) => (float[N, {length}, 2] {output}) {{ {body} }}"
    return tiny(folder, graph, files)


def tiny_scorer(folder, classes, files=None, output="logits", ending="Identity"):
    graph = f"""g (int64[N, T] input_ids, int64[N, T] attention_mask) => (float[N, {classes}] {output}) {{
        table = Constant<value = {_SIGNS[classes]}>()
        one = Constant<value = int64[1] {{1}}>()
        two = Constant<value = int64[1] {{2}}>()
        signs = Gather(table, input_ids)
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, two)
        kept = Mul(signs, column)
        sums = ReduceSum<keepdims = 0>(kept, one)
        {output} = {ending}(sums)
    }}"""
    return tiny(folder, graph, files)


PIECES = [*WORDS, "Oslo", "Nor", "##dic", "Oars", "李", "明"]
BIO = ["O", "B-LOC", "B-ORG", "I-ORG", "B-PER", "I-PER"]


def by_table(folder, table, files, output="logits"):
    """Each token of `PIECES` gives its own row of `table`, whatever stands around it."""
    width, values = len(table[0]), ", ".join(str(float(value)) for row in table for value in row)
    graph = f"""g (int64[N, T] input_ids, int64[N, T] attention_mask) => (float[N, T, {width}] {output}) {{
        table = Constant<value = float[{len(table)}, {width}] {{{values}}}>()
        {output} = Gather(table, input_ids)
    }}"""
    tiny(folder, graph, files)
    tokenizer = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(PIECES)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False, strip_accents=True)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def tagger(folder, tags=BIO, positions=12):
    """`Nor` is an unsure B-LOC, and the `##dic` after it a sure B-ORG."""
    logits = {"Oslo": (1, 5), "Nor": (1, 2), "##dic": (2, 6), "Oars": (3, 5), "李": (4, 5), "明": (5, 5)}
    table = [
        [height * (at == tag) for at in range(6)] for tag, height in (logits.get(p, (0, 5)) for p in PIECES)
    ]
    config = {"architectures": ["BertForTokenClassification"], "id2label": dict(enumerate(tags))}
    return by_table(folder, table, {"config.json": config | {"max_position_embeddings": positions}})


def splade(folder, files=None):
    """A token scores its id for its own word, and -1 for the others. Padding scores 9 for all."""
    table = [[at if word == at else -1 for word in range(len(PIECES))] for at in range(len(PIECES))]
    table[0] = [9] * len(PIECES)
    usual = {"config.json": {"architectures": ["BertForMaskedLM"]}, "model.yaml": "text: {pooling: splade}"}
    return by_table(folder, table, usual if files is None else files)
