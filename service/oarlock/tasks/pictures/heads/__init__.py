"""Each kind of detector's outputs, and which kind a model has."""

from oarlock.tasks.base import Export
from oarlock.tasks.pictures.detect import Detect
from oarlock.tasks.pictures.feeding import Feeding
from oarlock.tasks.pictures.heads.paddle import paddle_head
from oarlock.tasks.pictures.heads.queries import queries_head
from oarlock.tasks.pictures.heads.yolo import yolo_head
from oarlock.tasks.pictures.settings import Answering
from oarlock.tasks.pictures.steps import Crop
from oarlock.tasks.pictures.task import Unfit


def detect(export: Export, feeding: Feeding, answering: Answering) -> Detect:
    if any(isinstance(step, Crop) for step in feeding.preparation.steps):
        raise Unfit("the whole picture, and the export crops it")
    if answering.yolo:
        return yolo_head(export, feeding, answering, answering.yolo)
    return queries_head(export, feeding, answering) or paddle_head(export, feeding, answering)
