"""`hf://OWNER/REPO[@REVISION][/FILE]`: one model's files, and no others, as a model folder."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from oarlock.backends.cache_folders import entry_for
from oarlock.backends.files import EXPECTED, ONNX_FOLDER, ULTRALYTICS_FOLDER
from oarlock.backends.onnx.external_data import external_data_names
from oarlock.checks.golden_files import SUFFIXES
from oarlock.errors import LoadError, SetupError, quote, suggest
from oarlock.repository import checkpoints
from oarlock.repository.companions import is_exporter_file, names_in
from oarlock.repository.hub import Address, Revision
from oarlock.spec.manifest import Manifest
from oarlock.spec.yaml_files import read_yaml
from oarlock.tasks.export_files import may_be_settings
from oarlock.version import VERSION

log = logging.getLogger(__name__)

Links = dict[PurePosixPath, Path]
"""A place in the model folder, and the cached file that belongs there."""


def fetch(location: str, cache_dir: Path, show_progress: bool) -> tuple[Path, str]:
    """The model's folder and its name, which is the repository's. A checkpoint is exported once."""
    revision = Revision(Address.parse(location), show_progress)
    try:
        if checkpoint := checkpoint_files(revision):
            folder = _exported(location, checkpoint, cache_dir / "hub")
        else:
            folder = _folder_of(model_files(revision), cache_dir / "hub")
    except OSError as error:
        raise SetupError(
            f"The cache {cache_dir} cannot be written ({error.strerror}); set --cache-dir."
        ) from None
    return folder, revision.address.repository.partition("/")[2]


def checkpoint_files(revision: Revision) -> Links | None:
    """None unless it holds a PyTorch checkpoint, and no model that can be served as it is."""
    place = revision.address.place
    inside = [file for file in revision.files if file.is_relative_to(place) and file != place]
    names = [file.relative_to(place) for file in inside]
    if any(_is_graph(file, revision.files) for file in inside) or not checkpoints.is_checkpoint(names):
        return None
    source = f"{revision.address}/{place}" if place.name else str(revision.address)
    return {name: revision.download(place / name) for name in checkpoints.needed_files(source, names)}


def _exported(location: str, checkpoint: Links, parent: Path) -> Path:
    folder = entry_for(parent, (VERSION, sorted(checkpoint.items())))
    if not folder.is_dir():
        try:
            with _filled(folder) as draft, checkpoints.exporting(location, checkpoint, draft) as wait:
                wait(lambda stage: log.info("%s, to export %s.", stage, location))
        except LoadError as error:
            raise SetupError(str(error)) from None
    return folder


def model_files(revision: Revision) -> Links:
    address, graph = revision.address, _choose_graph(revision)
    log.info("Fetching %s/%s.", address, graph)
    # The graph comes last: then a download that was cut short never passes, offline, for a whole model.
    links, place = _settings_and_cases(revision, graph)
    links = _exporter_files(revision, graph, place) | links
    links |= {place.with_name(file.name): revision.download(file) for file in _weights(revision, graph)}
    links[place] = revision.download(graph)
    if graph.suffix.lower() == ".onnx":
        for name in sorted(external_data_names(links[place])):
            if graph.parent / name in revision.files:
                links[place.parent / name] = revision.download(graph.parent / name)
    return links


def _choose_graph(revision: Revision) -> PurePosixPath:
    address, place, files = revision.address, revision.address.place, revision.files
    graphs = [file for file in files if _is_graph(file, files)]
    holder = f"The cached copy of {address}" if revision.is_offline else str(address)
    if place in files:
        same_stem = [
            g for g in graphs if place.suffix == ".pdiparams" and g.with_suffix(place.suffix) == place
        ]
        if chosen := [place] if place in graphs else same_stem:
            return chosen[0]
        raise SetupError(f"{address}/{place} is not a model file; expected {EXPECTED}.")
    if not any(file.is_relative_to(place) for file in files):
        raise SetupError(f"{holder} has no file {quote(str(place))}; {suggest(str(place), map(str, graphs))}")
    found = [graph for graph in graphs if graph.is_relative_to(place)]
    if len(found) > 1:
        named = _manifest_in(revision, place)[1].file
        inner = place if place.name == ONNX_FOLDER else place / ONNX_FOLDER
        for graph in (place / named, inner / named) if named else (inner / "model.onnx",):
            if graph in found:
                return graph
    if not found:
        raise SetupError(
            f"{holder} holds no model file{f' in {place}' * bool(place.name)}; expected {EXPECTED}."
        )
    if len(found) > 1:
        raise SetupError(
            f"{holder} holds several models ({', '.join(map(str, found))}); "
            f"name one, as in {address}/{found[0]}."
        )
    return found[0]


def _is_graph(file: PurePosixPath, files: list[PurePosixPath]) -> bool:
    if file.suffix == ".json":
        return file.with_suffix(".pdiparams") in files
    return file.suffix.lower() in (".onnx", ".pdmodel") or file.name == "__model__"


def _weights(revision: Revision, graph: PurePosixPath) -> list[PurePosixPath]:
    if graph.suffix.lower() == ".onnx":
        return []
    beside = [file for file in revision.files if file.parent == graph.parent and file != graph]
    combined = ("__params__", "params") if graph.name == "__model__" else (f"{graph.stem}.pdiparams",)
    # Without a combined file, each parameter has its own.
    return [file for file in beside if file.name in combined] or [
        file
        for file in beside
        if not _is_graph(file, revision.files) and file.suffix not in (".yaml", ".yml")
    ]


def _manifest_in(revision: Revision, folder: PurePosixPath) -> tuple[Path | None, Manifest]:
    """The folder's model.yaml, and what it says."""
    for file in (folder / "model.yaml", folder / "model.yml"):
        if file in revision.files:
            local = revision.download(file)
            try:
                return local, read_yaml(local, Manifest, f"{revision.address}/{file}")
            except LoadError as error:
                raise SetupError(str(error)) from None
    return None, Manifest()


def _settings_and_cases(revision: Revision, graph: PurePosixPath) -> tuple[Links, PurePosixPath]:
    """The nearest model.yaml and golden cases at or above the graph, and where they expect the graph."""
    links: Links = {}
    place, folders = PurePosixPath(graph.name), [graph.parent]
    for depth, folder in enumerate(graph.parents):
        file, manifest = _manifest_in(revision, folder)
        if file is None:
            continue
        named = manifest.file
        if named and graph not in (folder / named, graph.parent / named):
            return {}, place  # Those settings belong to another model.
        links[PurePosixPath("model.yaml")] = file
        links |= _named_files(revision, manifest, folder)
        place, folders = PurePosixPath(named or place), list(graph.parents[: depth + 1])
        break
    for folder in folders:
        if cases := [f for f in revision.files if f.parent == folder / "golden" and f.suffix in SUFFIXES]:
            return links | {case.relative_to(folder): revision.download(case) for case in cases}, place
    return links, place


def _named_files(revision: Revision, manifest: Manifest, folder: PurePosixPath) -> Links:
    """One that the hub lacks is left out, and the scan reports it."""
    links = {}
    for key, name in names_in(manifest):
        for file in revision.files:
            is_module = key == "hooks" and file.suffix == ".py" and file.parent == (folder / name).parent
            if (file == folder / name or is_module) and file.is_relative_to(folder):
                links[file.relative_to(folder)] = revision.download(file)
    return links


def _exporter_files(revision: Revision, graph: PurePosixPath, place: PurePosixPath) -> Links:
    """Those beside the graph stay beside it, and those above onnx/ go to the top."""
    files = {}
    is_inner = graph.parent.name in (ONNX_FOLDER, ULTRALYTICS_FOLDER)
    homes = [(graph.parent.parent, PurePosixPath())] if is_inner else []
    for folder, target in [*homes, (graph.parent, place.parent)]:
        for file in revision.files:
            may_be_dictionary = file.parent == graph.parent == folder and file.suffix == ".txt"
            may_matter = (
                file.parent == folder and may_be_settings(file) and not _is_graph(file, revision.files)
            )
            if (
                may_be_dictionary
                or may_matter
                or (file.is_relative_to(folder) and is_exporter_file(file.relative_to(folder)))
            ):
                files[target / file.relative_to(folder)] = file
    return {name: revision.download(file) for name, file in files.items()}


def _folder_of(links: Links, parent: Path) -> Path:
    """A folder with just these files. The hub's snapshot also holds whatever else was once downloaded."""
    folder = entry_for(parent, sorted(links.items()))
    with _filled(folder) as draft:
        for place, cached in links.items():
            (draft / place).parent.mkdir(parents=True, exist_ok=True)
            (draft / place).symlink_to(cached)
    return folder


@contextmanager
def _filled(folder: Path) -> Iterator[Path]:
    """It appears whole or not at all. Another server may have made it first."""
    draft = folder.with_name(f".{os.urandom(8).hex()}")
    try:
        draft.mkdir(parents=True)
        yield draft
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
