"""PaddlePaddle's page-orientation and layout models as bare ONNX files, with their labels in the metadata."""

from oarlock.tasks.base import Export
from oarlock.tasks.export_files import METADATA
from oarlock.tasks.labels import PAGE_TURNS, is_of_layout, labels_in_metadata
from oarlock.tasks.pictures.heads.paddle import has_bins
from oarlock.tasks.pictures.readers.paddle_ops import OPS
from oarlock.tasks.pictures.settings import Answering, Exported
from oarlock.tasks.pictures.steps import LINEAR, Size, Step, Stretch


def read_document_model(export: Export) -> Exported | None:
    labels, imagenet = labels_in_metadata(export) or [], OPS["NormalizeImage"]()
    if labels == PAGE_TURNS:
        steps = [*OPS["ResizeImage"](resize_short=256), *OPS["CropImage"](224), *imagenet]
        return Exported(METADATA, lambda _: steps, lambda: Answering("classify", labels))
    has_fixed_size = all(spec.shape and -1 not in spec.shape[2:] for spec in export.description.inputs)
    if not (is_of_layout(labels) and has_bins(export.description.outputs) and has_fixed_size):
        return None

    def stretch(fixed: Size) -> list[Step]:
        return [Stretch(LINEAR, *fixed), *imagenet]

    return Exported(METADATA, stretch, lambda: Answering("detect", labels))
