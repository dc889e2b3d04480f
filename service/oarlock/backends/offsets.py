"""`offsets:` in model.yaml: a ragged input reaches the graph as its values, and where each row starts."""

from contextlib import suppress
from dataclasses import replace

from oarlock.backends.base import Backend
from oarlock.errors import LoadError, quote, suggest
from oarlock.spec.description import Description, InputSpec, RaggedSource
from oarlock.spec.manifest import Manifest
from oarlock.spec.overrides import public_name
from oarlock.spec.ragged_inputs import raw_offsets
from oarlock.spec.samples import plain_inputs
from oarlock.spec.tensors import Outputs, Ragged, Tensors

_PROBE_ROWS = 5


def with_offsets(backend: Backend, manifest: Manifest) -> Backend:
    specs = {spec.name: spec for spec in backend.describe().inputs}
    sources = {
        name: _source(specs[name], options.offsets, specs, manifest)
        for name, options in manifest.inputs.items()
        if options.offsets and name in specs
    }
    if not sources:
        return backend
    # Some exports also want the end of the last row, and would drop that row if it were left out.
    choices = [
        _Offsets(backend, {name: replace(each, has_end=has_end) for name, each in sources.items()})
        for has_end in (False, True)
    ]
    return max(choices, key=_outputs_with_every_row)


def _source(spec: InputSpec, offsets: str, specs: dict[str, InputSpec], manifest: Manifest) -> RaggedSource:
    key = f"model.yaml: inputs.{spec.name}.offsets"
    if spec.ragged:
        raise LoadError(f"{key}: a LoD input is ragged already; remove it.")
    others = {public_name(name, manifest.inputs): each for name, each in specs.items()} | specs
    named = others.get(offsets)
    if named is None or named is spec:
        known = [name for name in specs if name != spec.name]
        raise LoadError(f"{key}: the model has no other input {quote(offsets)}; {suggest(offsets, known)}")
    if named.dtype not in ("int32", "int64") or named.shape != (-1,) or named.stays_sparse:
        raise LoadError(
            f"{key}: {named.name!r} must be int32 or int64 of shape [-1], "
            f"and is {named.dtype} {list(named.shape or ())}."
        )
    if spec.stays_sparse or (spec.shape or ())[:1] != (-1,):
        raise LoadError(f"{key}: the values need a dense input whose first dimension is dynamic.")
    return RaggedSource(named.name, named.dtype, has_end=False)


class _Offsets:
    def __init__(self, backend: Backend, sources: dict[str, RaggedSource]) -> None:
        self._backend, self._sources = backend, sources

    def describe(self) -> Description:
        own, hidden = self._backend.describe(), {source.offsets for source in self._sources.values()}
        inputs = tuple(
            replace(spec, ragged=self._sources.get(spec.name, spec.ragged))
            for spec in own.inputs
            if spec.name not in hidden
        )
        # The graph guard takes each value for a row, so to it every sum over a row's values mixes rows.
        return replace(own, inputs=inputs, graph=replace(own.graph, mixes_rows=None, mask=None))

    def run(self, inputs: Tensors, beside: bool = False) -> Outputs:
        plain = dict(inputs)
        for name, source in self._sources.items():
            rows = inputs[name]
            assert isinstance(rows, Ragged)
            plain |= {name: rows.values, source.offsets: raw_offsets(rows, source)}
        return self._backend.run(plain, beside)


def _outputs_with_every_row(backend: _Offsets) -> int:
    with suppress(Exception):  # The graph may well refuse offsets of the other kind.
        outputs = backend.run(plain_inputs(backend.describe().inputs, _PROBE_ROWS))
        return sum(array.shape[:1] == (_PROBE_ROWS,) for array in outputs.values())
    return -1
