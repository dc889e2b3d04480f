"""The op that a model ends in, which tells whether its scores are probabilities already."""

from collections.abc import Mapping

# They keep the values as they are, or as nearly as another dtype can.
_PASSING = {"identity", "assign", "cast", "reshape", "flatten", "squeeze", "unsqueeze", "dropout"}
_PASSING |= {"quantizelinear", "dequantizelinear", "quantize_linear", "dequantize_linear"}
# A sum of these may be the average of several models' probabilities, so it tells nothing.
_OF_AN_AVERAGE = {"softmax", "sigmoid", "mul", "multiply", "div", "divide", "scale"}


def last_op(value: str, makers: Mapping[str, tuple[str, str]]) -> str:
    """`makers` has, for each value, the op that makes it in lower case, and that op's first input."""
    is_a_sum = False
    for _ in makers:  # A legacy Paddle program may use a name twice, which makes a circle.
        kind, value = makers.get(value, ("", ""))
        if kind == "add":
            is_a_sum = True
        elif kind not in _PASSING:
            if not is_a_sum:
                return kind
            return "" if kind in _OF_AN_AVERAGE else "add"
    return "add" if is_a_sum else ""
