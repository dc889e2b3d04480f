"""Small ONNX models, written in ONNX's text form."""

import onnx
import onnx.parser


def save(path, graph, opset=17):
    """`path` is the file, or a folder to write model.onnx into."""
    file = path if path.suffix == ".onnx" else path / "model.onnx"
    file.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]>\n{graph}'), file)
    return file


def scale(path, factor=2.0, shape="N, 3"):
    """y = x * factor. The factor tells one version's answers from another's."""
    return save(
        path,
        f"scale (float[{shape}] x) => (float[{shape}] y) {{"
        f" k = Constant<value = float {{{float(factor)}}}>() y = Mul(x, k) }}",
    )


def identity(path, element="float", shape="N, M"):
    kind = f"{element}[{shape}]" if shape is not None else element
    return save(path, f"identity ({kind} x) => ({kind} y) {{ y = Identity(x) }}")


def lookup(path):
    """y = [10, 20, 30, 40][ids]. The runtime raises for an id past the table."""
    return save(
        path,
        "lookup (int64[N] ids) => (float[N] y) {"
        " table = Constant<value = float[4] {10, 20, 30, 40}>() y = Gather(table, ids) }",
    )


def spin(path):
    """y = x[:, :1] * 2, after a loop of max(x[:, 1]) turns, each of which takes about a microsecond."""
    return save(
        path,
        """spin (float[N, 2] x) => (float[N, 1] y) {
            value, turns = Split<axis = 1>(x)
            most = ReduceMax<keepdims = 0>(turns)
            count = Cast<to = 7>(most)
            go = Constant<value = bool {1}>()
            kept = Loop<body = turn (int64 i, bool on, float[N, 1] a) => (bool still, float[N, 1] b) {
                still = Identity(on)
                b = Identity(a)
            }>(count, go, value)
            y = Add(kept, kept)
        }""",
    )


def detector(path):
    """Of each picture's three boxes, lists those whose first number is above 0.5, and counts them."""
    return save(
        path,
        """detector (float[N, 3, 6] x) => (float[M, 6] boxes, int32[N] counts)
            <int64 first = {0}, float half = {0.5}, int64[1] one = {1}> {
            scores = Gather<axis = 2>(x, first)
            keep = Greater(scores, half)
            found = NonZero(keep)
            places = Transpose(found)
            boxes = GatherND(x, places)
            kept = Cast<to = 6>(keep)
            counts = ReduceSum<keepdims = 0>(kept, one)
        }""",
    )
