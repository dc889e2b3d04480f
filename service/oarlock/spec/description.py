"""What a loaded model takes and returns, as its back end describes it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from oarlock.spec.manifest import ImageOptions

Shape = tuple[int, ...]
Words = tuple[int | str, ...]
EVERY_COLUMN = -1
_WIDE = 5000  # Dense embeddings have up to 4,096 columns.


@dataclass(frozen=True, slots=True)
class SparseSource:
    """How a graph builds a sparse input from two raw tensors. The values tensor gives it its name."""

    indices: str
    indices_dtype: str
    transposed: bool
    """The raw indices are `[nnz, dims]`, not `[dims, nnz]`."""
    dims: int
    """Sparse dimensions, the sample dimension included."""
    max_samples: int
    """Samples that one run holds."""
    max_points: int | None = None
    """Entries past which one run is not expected to end within `max_run_ms`."""


@dataclass(frozen=True, slots=True)
class RaggedSource:
    """The raw tensor that says where each row of a ragged input starts."""

    offsets: str
    dtype: str
    has_end: bool
    """It also has the end of the last row."""
    needs_as_many_values_as_rows: bool = False
    """Paddle's `sequence_pool` does. A request with fewer would run or fail by its batch mates."""


@dataclass(frozen=True, slots=True)
class InputSpec:
    name: str
    dtype: str
    shape: Shape | None
    """-1 is a dynamic dimension and None an unknown rank. A sparse input has `(-1, *grid, *channels)`."""
    range: tuple[int | float, int | float] | None = None
    """Inclusive bounds on every element."""
    sparse: SparseSource | None = None
    image: ImageOptions | None = None
    warmup_shape: Shape | None = None
    ragged: RaggedSource | None = None
    product_width: int = 0
    """Where matrix products are computed from this input's sparse rows, the columns of their results."""

    @property
    def is_wide(self) -> bool:
        """Whether it is a matrix of numbers with so many columns that its rows are likely to be sparse."""
        shape = self.shape or ()
        return len(shape) == 2 and shape[1] >= _WIDE and self.dtype != "string" and not self.stays_sparse

    @property
    def stays_sparse(self) -> bool:
        """Whether a `Coo` reaches the back end as it is."""
        return bool(self.sparse or self.ragged or self.product_width)


@dataclass(frozen=True, slots=True)
class OutputSpec:
    name: str
    dtype: str
    shape: Shape | None
    split: Literal["rows", "indices", "coordinates", "values", "counted"] = "rows"
    """How a batch's output divides among its callers.

    rows: along dimension 0. indices: it is `[dims, nnz]`, and row 0 is the sample.
    coordinates: the same as `[nnz, dims]`. values: it has a row for each entry of the output named by `pair`.
    counted: it lists the rows of all samples in turn, and the output named by `pair` counts each sample's.
    """
    pair: str | None = None
    last_op: str = field(default="", compare=False)
    """The op that makes its values, in lower case. It tells whether scores are probabilities already."""


@dataclass(frozen=True, slots=True)
class Encoder:
    """What turns a column's categories into numbers."""

    categories: tuple[str | int | float, ...]
    refuses_others: bool = False


@dataclass(frozen=True, slots=True)
class Hint:
    """What the graph says about the inputs that it will run."""

    sizes: Shape = ()
    """What the weights demand of each dynamic dimension, or -1."""
    words: dict[int, Words] = field(default_factory=dict)
    """Some of the ids or words in the model's tables, for each column or for `EVERY_COLUMN`."""
    encoders: dict[int, Encoder] = field(default_factory=dict)
    """For each column that reaches one unchanged."""


@dataclass(frozen=True, slots=True)
class GraphFacts:
    """What following the axes through the ops has shown. A finding names the op, and what it does."""

    mixes_rows: str | None = None
    mask: str | None = None
    """The input that marks the tokens that count."""
    sees_padding: str | None = None
    random: str | None = None
    unknown_op: str | None = None
    """One that carries the batch axis, and may or may not work across it."""
    hints: dict[str, Hint] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Padding:
    mask: str
    inputs: tuple[str, ...]
    """Those with a token at each position of dimension 1."""
    outputs: dict[str, tuple[int, ...]]
    """The axes of each output that have a position for each token."""


@dataclass(frozen=True, slots=True)
class Description:
    device: str
    """The one in use: `cpu` or `gpu:N`."""
    inputs: tuple[InputSpec, ...]
    outputs: tuple[OutputSpec, ...]
    notes: tuple[str, ...] = ()
    """What `auto` chose, fallbacks taken and warnings."""
    optional_inputs: tuple[InputSpec, ...] = ()
    """Inputs that a request may leave out."""
    unbatchable: str | None = None
    """Why the graph alone shows that requests must not be merged. No setting overrides it."""
    graph: GraphFacts = field(default_factory=GraphFacts)
    padding: Padding | None = None
    """Set by the checks at load, where they have shown that padding changes no answer."""
    runs_alone_with: tuple[str, ...] = ()
    """Set by the checks at load: the optional inputs whose requests must not be merged."""
    max_batch_points: int | None = None
    """Sparse entries past which merging requests is slower than running them in turn."""
    row_step: int = 1
    """Where each new shape costs the runtime a set-up, larger batches keep to multiples of this many rows."""
    side_by_side: bool = False
    """Whether several runs can go on at once in one process."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON-ready facts: `runtime`, `quantization`, `sparse_conv_buffer`, and so on.

    An ONNX file may add `classes`, a classifier's labels in the order of its scores, and its `metadata`.
    """
