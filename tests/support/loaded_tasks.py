"""A model and its task in this process, for tests that need no server."""

from oarlock.backends.base import LoadSpec
from oarlock.backends.files import choose_model
from oarlock.backends.model import Model
from oarlock.spec.manifest import Manifest
from oarlock.tasks.base import Export
from oarlock.tasks.items import Options


class Loaded:
    """`manifest` is the keys of model.yaml. `model` may be one that is loaded already."""

    def __init__(self, find, folder, model=None, **manifest):
        manifest = Manifest.model_validate(manifest)
        self.model = model or Model(LoadSpec(choose_model(folder, None), manifest, folder))
        self.task = find(Export(folder, folder / "model.onnx", manifest, self.model.describe()))

    def tensors(self, item, **options):
        return self.task.prepare(item, Options(**options))[0]

    def results(self, item, **options):
        running, outputs = self.task.run(item, Options(**options)), None
        try:
            while True:
                outputs = list(map(self._outputs, running.send(outputs)))
        except StopIteration as end:
            return end.value

    def _outputs(self, run):
        outputs = self.model.run(run.tensors)
        return run.reduce.apply(outputs, run.tensors) if run.reduce else outputs
