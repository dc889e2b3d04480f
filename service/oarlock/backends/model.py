"""A back end as callers see it: under model.yaml's names, with errors that are safe to show."""

from oarlock.backends.base import LoadSpec
from oarlock.backends.offsets import with_offsets
from oarlock.backends.runtimes import open_backend
from oarlock.backends.stand_in import StandIn
from oarlock.errors import InvalidInput, ModelError, TooLarge
from oarlock.spec.description import Description
from oarlock.spec.overrides import apply_overrides, public_name
from oarlock.spec.tensors import Coo, Outputs, Tensor, Tensors

_LONGEST_MESSAGE = 600


def summarize(error: BaseException) -> str:
    """A runtime's message as one short sentence."""
    text = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return f"{text[:_LONGEST_MESSAGE]}{'...' if len(text) > _LONGEST_MESSAGE else '.'}"


class Model:
    def __init__(self, spec: LoadSpec) -> None:
        self._manifest = spec.manifest
        self.plain = open_backend(spec)
        """Under the file's own names."""
        self._backend = with_offsets(self.plain, spec.manifest)
        own = self._backend.describe()
        self._inputs = {
            public_name(i.name, spec.manifest.inputs): i for i in (*own.inputs, *own.optional_inputs)
        }
        self._outputs = {public_name(o.name, spec.manifest.outputs): o.name for o in own.outputs}

    @property
    def stands_in(self) -> bool:
        return isinstance(self.plain, StandIn)

    @property
    def fallback_bytes(self) -> int:
        """The memory of the file's own runtime, once an input has needed it behind another."""
        return self.plain.own_bytes if isinstance(self.plain, StandIn) else 0

    def describe(self) -> Description:
        return apply_overrides(self._backend.describe(), self._manifest)

    def run(self, tensors: Tensors, beside: bool = False) -> Outputs:
        try:
            inputs: dict[str, Tensor] = {}
            for name, tensor in tensors.items():
                spec = self._inputs[name]
                inputs[spec.name] = (
                    tensor.to_dense() if isinstance(tensor, Coo) and not spec.stays_sparse else tensor
                )
            outputs = self._backend.run(inputs, beside)
        except (InvalidInput, TooLarge):
            raise
        except Exception as error:
            raise ModelError(f"The model failed on this input: {summarize(error)}") from None
        return {name: outputs[own] for name, own in self._outputs.items()}
