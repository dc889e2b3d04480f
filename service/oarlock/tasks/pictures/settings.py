"""What a reader makes of an exporter's files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oarlock.tasks.heads import Activation
from oarlock.tasks.pictures.steps import Size, Step


@dataclass(frozen=True, slots=True)
class Yolo:
    """What an Ultralytics export says of its outputs."""

    task: str
    is_end_to_end: bool
    """The graph chooses its boxes."""
    in_shares: bool
    """RT-DETR's boxes are a centre and a size, in shares of the picture."""
    keypoints: tuple[int, int]
    """How many an object has, and the numbers of each."""
    most_rows: int | None
    """A graph with NMS finds nothing in the pictures of a batch past this many."""


@dataclass(frozen=True, slots=True)
class Answering:
    """How the outputs become a result. What is left out is judged from the model."""

    route: str | None = None
    labels: Sequence[str] | None = None
    activation: Activation | None = None
    threshold: float = 0.5
    """Of a detector."""
    iou: float | None = None
    """For the NMS of a PaddleDetection export that has none of its own."""
    yolo: Yolo | None = None
    smooths: bool = False
    """A segmenter's scores are enlarged before the best is taken, and not the mask afterwards."""
    has_class_token: bool = False
    """Of an embedder: the first of its tokens stands for the picture."""
    unit_length: bool = False
    """Of an embedding."""


@dataclass(frozen=True, slots=True)
class Exported:
    """Each half is read when it is called for, so that model.yaml can replace one that cannot be honoured."""

    file: str
    steps: Callable[[Size], list[Step]]
    """Given the width and height of the model's input, in which -1 is free."""
    answering: Callable[[], Answering]
    license: str | None = None
    channels: int = 3
