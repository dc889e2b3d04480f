"""A picture as one vector."""

from dataclasses import dataclass

import numpy as np

from oarlock.spec.tensors import Outputs
from oarlock.tasks.base import Export
from oarlock.tasks.heads import finite, to_unit_length
from oarlock.tasks.items import Options, Result
from oarlock.tasks.pictures.feeding import Feeding
from oarlock.tasks.pictures.preparation import Frame
from oarlock.tasks.pictures.settings import Answering
from oarlock.tasks.pictures.task import PictureTask, named_output, row_output

_POOLED = ("embedding", "image_embeds", "pooler_output")


@dataclass
class Embed(PictureTask):
    route = "embed"
    output: str
    takes_first_token: bool
    unit_length: bool

    def steps(self) -> list[str]:
        taken = f"take {'the class token of ' * self.takes_first_token}{self.output}"
        return [*super().steps(), taken, *["scale to unit length"] * self.unit_length]

    def finish(self, outputs: Outputs, context: Frame, options: Options) -> list[Result]:
        features = finite(outputs, self.output)
        vector = (features[0, 0] if self.takes_first_token else features.ravel()).astype(np.float32)
        return [{"embedding": to_unit_length(vector) if self.unit_length else vector}]


def embed(export: Export, feeding: Feeding, answering: Answering) -> Embed:
    tokens = export.output("last_hidden_state")
    if tokens and answering.has_class_token and not named_output(export, _POOLED):
        return Embed(feeding, tokens.name, True, answering.unit_length)
    return Embed(feeding, row_output(export, _POOLED, "a vector").name, False, answering.unit_length)
