"""model.yaml's `inputs:` and `outputs:`, applied to what the model file says."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from oarlock.errors import LoadError, quote, suggest
from oarlock.spec.description import Description, InputSpec, RaggedSource
from oarlock.spec.image_plan import check_image_settings
from oarlock.spec.manifest import InputOptions, Manifest, OutputOptions
from oarlock.spec.shapes import fits


def public_name(name: str, options: Mapping[str, InputOptions | OutputOptions]) -> str:
    return options[name].rename or name if name in options else name


def apply_overrides(description: Description, manifest: Manifest) -> Description:
    raw_indices = [spec.sparse.indices for spec in description.inputs if spec.sparse]
    raw_indices += [spec.ragged.offsets for spec in description.inputs if spec.ragged]
    names = [spec.name for spec in (*description.inputs, *description.optional_inputs)]
    _check_names("inputs", manifest.inputs, {*raw_indices, *names})
    _check_names("outputs", manifest.outputs, [spec.name for spec in description.outputs])
    for name in raw_indices:
        if name in manifest.inputs and manifest.inputs[name].model_fields_set - {"rename"}:
            raise LoadError(
                f"model.yaml: inputs.{name}: offsets and the indices of a sparse input take only `rename`."
            )
    outputs = tuple(
        replace(
            spec,
            name=public_name(spec.name, manifest.outputs),
            pair=spec.pair and public_name(spec.pair, manifest.outputs),
        )
        for spec in description.outputs
    )
    inputs = tuple(_input(spec, manifest.inputs) for spec in description.inputs)
    optional = tuple(_input(spec, manifest.inputs) for spec in description.optional_inputs)
    graph = replace(
        description.graph,
        mask=description.graph.mask and public_name(description.graph.mask, manifest.inputs),
        hints={public_name(name, manifest.inputs): hint for name, hint in description.graph.hints.items()},
    )
    notes = (*description.notes, *(_how_to_send(spec.name, spec.ragged) for spec in inputs if spec.ragged))
    return replace(
        description, inputs=inputs, optional_inputs=optional, outputs=outputs, graph=graph, notes=notes
    )


def _how_to_send(name: str, source: RaggedSource) -> str:
    end = " and the last one ends" if source.has_end else ""
    return (
        f"Input {name!r} takes `ragged`, or its values beside {source.offsets!r}, where each row starts{end}."
    )


def _check_names(
    section: str, options: Mapping[str, InputOptions | OutputOptions], known: Collection[str]
) -> None:
    for name in options:
        if name not in known:
            raise LoadError(
                f"model.yaml: {section}: the model file has no {quote(name)}; {suggest(name, sorted(known))}"
            )
    public = [public_name(name, options) for name in known]
    if twice := next((name for name in public if public.count(name) > 1), None):
        raise LoadError(f"model.yaml: {section}: two would be named {twice!r}; change a `rename`.")


def _input(spec: InputSpec, all_options: Mapping[str, InputOptions]) -> InputSpec:
    options = all_options.get(spec.name, InputOptions())
    key, shape, bounds = f"model.yaml: inputs.{spec.name}", spec.shape, spec.range
    if options.offsets and not spec.ragged:
        raise LoadError(f"{key}.offsets: only a model's required input can be ragged.")
    if options.shape is not None:
        narrowed = options.shape
        if shape is not None and len(shape) == len(narrowed):
            narrowed = tuple(
                given if given != -1 else own for given, own in zip(narrowed, shape, strict=True)
            )
        if not fits(narrowed, shape):
            raise LoadError(
                f"{key}.shape: {list(options.shape)} must narrow the model's {list(shape or ())}."
            )
        shape = narrowed
    if options.warmup_shape is not None and not fits(options.warmup_shape, shape):
        raise LoadError(f"{key}.warmup_shape: {list(options.warmup_shape)} does not fit {list(shape or ())}.")
    if options.range is not None:
        if spec.dtype == "string":
            raise LoadError(f"{key}.range: strings have no range; remove it.")
        lowest, highest = bounds or options.range
        bounds = (max(lowest, options.range[0]), min(highest, options.range[1]))
        if bounds[0] > bounds[1]:
            raise LoadError(f"{key}.range: it lies outside the model's own, {[lowest, highest]}.")
    spec = replace(
        spec,
        name=public_name(spec.name, all_options),
        shape=shape,
        range=bounds,
        image=options.image or spec.image,
        warmup_shape=options.warmup_shape or spec.warmup_shape,
        sparse=spec.sparse and replace(spec.sparse, indices=public_name(spec.sparse.indices, all_options)),
        ragged=spec.ragged and replace(spec.ragged, offsets=public_name(spec.ragged.offsets, all_options)),
    )
    return check_image_settings(spec, key)
