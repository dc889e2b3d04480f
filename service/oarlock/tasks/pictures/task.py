"""What all tasks on pictures share."""

from dataclasses import dataclass

from oarlock.spec.tensors import Tensors
from oarlock.tasks.base import Task
from oarlock.tasks.items import Options, Picture
from oarlock.tasks.pictures.feeding import Feeding, Frame


class Unfit(Exception):
    """The model's outputs do not suit a task. The message ends a sentence that begins "it needs"."""


@dataclass
class PictureTask(Task[Picture]):
    """On its own it has no route, and only makes tensors for /predict."""

    takes = "pictures"
    feeding: Feeding

    def steps(self) -> list[str]:
        return self.feeding.said()

    def prepare(self, item: Picture, options: Options) -> tuple[Tensors, Frame]:
        return self.feeding.tensors(item.data, options.limit)

    def examples(self) -> list[Picture]:
        from oarlock.tasks.pictures.drawing import sample_pictures

        return [Picture(data) for data in sample_pictures()]
