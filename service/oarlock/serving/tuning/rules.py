"""Which models have a contest, and which instances and threads it tries."""

from oarlock.backends.runtimes import particular_setting
from oarlock.host.cpus import usable_cpus
from oarlock.repository.source import Source
from oarlock.serving.plans import plain_threads
from oarlock.spec.manifest import Manifest
from oarlock.workers.messages import LoadReply

# A model below both bounds spends its time in the front, so no runtime would speed it up.
_SMALL_BYTES, _QUICK_CPU_SECONDS = 400 << 10, 0.02
_FEW_THREADS, _MOST_INSTANCES = 4, 64


def weight_bytes(source: Source) -> int:
    return sum(member.stamp[0] for member in source.model_files)


def ruled_out_by(manifest: Manifest) -> str | None:
    """Why a model with these settings has no contest."""
    if manifest.runtime == "native":
        return "model.yaml has `runtime: native`"
    if manifest.deterministic:
        return "model.yaml has `deterministic: true`"
    if manifest.runtime == "auto" and manifest.precision != "fp32":
        return "model.yaml sets `precision`, which each runtime reads in its own way"
    key = particular_setting(manifest)
    return key and f"model.yaml sets `{key}`, which is particular to one runtime"


def why_no_contest(source: Source, loaded: LoadReply) -> str | None:
    description = loaded.checked.report.description
    if reason := ruled_out_by(source.manifest):
        return reason
    if loaded.device != "cpu":
        return "it runs on a GPU"
    if any(spec.stays_sparse for spec in description.inputs) or description.details.get("sparse_engine"):
        return "it has sparse inputs or ops"
    if weight_bytes(source) < _SMALL_BYTES and loaded.run_cpu_seconds < _QUICK_CPU_SECONDS:
        return "it is small"
    if not (description.inputs and loaded.checked.report.warmed_up):
        return "no sample input has run; set `warmup_shape` or add a golden case"
    return None


def is_free_to_lay_out(manifest: Manifest) -> bool:
    return manifest.threads == "auto" and "instances" not in manifest.model_fields_set


def layouts(manifest: Manifest) -> list[tuple[int, int]]:
    """Instances and the threads of each, beginning with those that the model has without a contest."""
    cpus = usable_cpus()
    narrow = [(cpus // threads, threads) for threads in (_FEW_THREADS, 1) if is_free_to_lay_out(manifest)]
    others = [layout for layout in narrow if 1 < layout[0] <= _MOST_INSTANCES]
    return [(manifest.instances, plain_threads(manifest)), *others]
