"""The `.json` program of Paddle 3."""

import json
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import paddle

from oarlock.backends.paddle.graph import Block, Graph, Op, Value, walk
from oarlock.backends.paddle.program import Cut, sparse_parts

Json = dict[str, Any]

_DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "ui8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}
_ABSENT = "0"  # The id of an optional operand that was left out.


class JsonProgram:
    suffix = ".json"

    def __init__(self, path: Path) -> None:
        self._document = json.loads(path.read_bytes())
        self._values = {_ABSENT: Value("none", None)}
        self._types: dict[str, Json] = {}
        self._parameters: dict[str, Json] = {}
        self._fetches: list[Json] = []
        inputs, ops = {}, []
        for raw in self._document["program"]["regions"][0]["blocks"][0]["ops"]:
            op = self._read_op(raw)
            if op.kind == "p":
                self._parameters[raw["A"][3]] = raw
            elif op.kind in ("data", "feed"):
                inputs[op.attrs["name"]] = op.outputs[0]
            elif op.kind == "fetch":
                self._fetches.append(raw)
            else:
                ops.append(op)
        outputs = {_attributes(raw)["name"]: str(raw["I"][0]["%"]) for raw in self._fetches}
        parameters = {name: str(raw["O"]["%"]) for name, raw in self._parameters.items()}
        self.graph = Graph(tuple(ops), self._values, inputs, outputs, parameters)
        self._changed = _narrow_attributes(self.graph)

    def _read_op(self, raw: Json) -> Op:
        is_parameter = raw["#"] == "p"
        results = [raw["O"]] if is_parameter else raw["O"]
        blocks = [block for region in raw.get("regions", ()) for block in region["blocks"]]
        arguments = [{"%": arg["#"], "TT": arg["TT"]} for block in blocks for arg in block["args"]]
        for result in results + arguments:
            self._types[str(result["%"])] = result["TT"]
            self._values[str(result["%"])] = _value(result["TT"])
        inner = tuple(
            Block(tuple(map(self._read_op, block["ops"])), tuple(str(arg["#"]) for arg in block["args"]))
            for block in blocks
        )
        body = [op for block in inner for op in block.ops]
        local = {value for op in body for value in op.outputs} | {str(arg["%"]) for arg in arguments}
        captured = [value for op in body for value in op.inputs if value not in local]
        return Op(
            kind=raw["#"].rpartition(".")[2].removesuffix("_"),  # "_" marks the in-place form
            inputs=(*(str(operand["%"]) for operand in raw.get("I", ())), *captured),
            outputs=tuple(str(result["%"]) for result in results),
            attrs={} if is_parameter else _attributes(raw),
            source=raw,
            blocks=inner,
        )

    def patched(self) -> bytes | None:
        return json.dumps(self._document).encode() if self._changed else None

    def unknown_ops(self, path: str) -> set[str]:
        ops = list(walk(self.graph.ops))
        # Paddle numbers its own dialects, and cannot even parse a file that names another.
        if foreign := {op.kind for op in ops if not op.source["#"].partition(".")[0].isdigit()}:
            return foreign
        parsed = paddle.static.Program()
        paddle.base.core.deserialize_pir_program(path, parsed)
        edges = ("builtin.parameter", "pd_op.data", "pd_op.feed", "pd_op.fetch")
        names = [name for name in _op_names(parsed.global_block()) if name not in edges]
        return {op.kind for op, name in zip(ops, names, strict=False) if not name}

    def cut(self, given: Collection[str], wanted: Sequence[str]) -> Cut:
        graph = self.graph
        ops = graph.needed_for(wanted, given)
        read = {*wanted, *(value for op in ops for value in op.inputs)}
        new_ids = count(max(map(int, self._values)) + 1)
        parameters = [name for name, value in graph.parameters.items() if value in read]
        raws = [self._parameters[name] for name in parameters]
        feeds: dict[str, str] = {}

        def feed(value: str, like: str, number: int) -> Json:
            feeds[value] = f"in_{value}"
            raws.append(_data_op(feeds[value], number, self._values[like], self._types[like]))
            return {"%": number}

        for value in sorted(read & {*given, *graph.inputs.values()}):
            if self._values[value].sparse:
                builder = graph.producers[value]
                parts = zip(sparse_parts(value), builder.inputs, strict=True)
                operands = [feed(part, like, next(new_ids)) for part, like in parts]
                raws.append(builder.source | {"I": operands})
            else:
                feed(value, value, int(value))
        raws += [op.source for op in ops]
        fetches = {value: f"out_{value}" for value in wanted}
        for column, (value, name) in enumerate(fetches.items()):
            attributes = [_attribute("name", "0.a_str", name), _attribute("col", "0.a_i32", column)]
            result = {"%": next(new_ids), "TT": self._types[value]}
            raws.append(self._fetches[0] | {"A": attributes, "I": [{"%": int(value)}], "O": [result]})
        region = self._document["program"]["regions"][0]
        regions = [region | {"blocks": [region["blocks"][0] | {"ops": raws}]}]
        document = self._document | {"program": self._document["program"] | {"regions": regions}}
        return Cut(json.dumps(document).encode(), parameters, feeds, fetches)


def _value(declared: Json) -> Value:
    kind = declared["#"].rpartition(".t_")[2]
    if kind not in ("dtensor", "sparse_coo_tensor", "sparse_csr_tensor"):
        return Value(kind, None)
    dtype = declared["D"][0]["#"].rpartition(".t_")[2]
    return Value(_DTYPES.get(dtype, dtype), tuple(declared["D"][1]), sparse=kind != "dtensor")


def _attributes(raw: Json) -> dict[str, Any]:
    def plain(attribute: Json) -> Any:
        data = attribute.get("D")
        return [plain(item) for item in data or ()] if attribute["#"] == "0.a_array" else data

    return {entry["N"]: plain(entry["AT"]) for entry in raw["A"]}


def _attribute(name: str, kind: str, data: Any) -> Json:
    return {"N": name, "AT": {"#": kind, "D": data}}


def _data_op(name: str, number: int, value: Value, declared: Json) -> Json:
    attributes = [
        _attribute("name", "0.a_str", name),
        _attribute("shape", "1.a_intarray", value.shape),
        _attribute("dtype", "1.a_dtype", value.dtype),
        _attribute("place", "1.a_place", [0, 0, ""]),
    ]
    return {"#": "1.data", "A": attributes, "I": [], "O": [{"%": number, "TT": declared}], "OA": []}


def _op_names(block: Any) -> Iterator[str]:
    for op in block.ops:
        yield op.name()
        for inner in op.blocks():
            yield from _op_names(inner)


def _narrow_attributes(graph: Graph) -> bool:
    """Paddle 3.3 widened some attributes to float64, and 3.2 reads them only as float32."""
    if not paddle.__version__.startswith("3.2."):
        return False
    changed = False
    for op in walk(graph.ops):
        for entry in op.source["A"]:
            if op.kind.endswith("_interp") and entry["N"] == "scale":
                attribute = entry["AT"]
                for item in attribute["D"] if attribute["#"] == "0.a_array" else [attribute]:
                    if item["#"] == "0.a_f64":
                        item["#"], changed = "0.a_f32", True
    return changed
