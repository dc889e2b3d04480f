"""A model for each kind of settings file, and edits that break it. None may change who answers, or what."""

import json
from functools import partial

from tests.support.server import wait_for

from benchmarks.soak.deployment import Deployment
from benchmarks.soak.fixed_models import Pictures
from benchmarks.soak.models import Dense

_PROCESSOR = {
    "image_processor_type": "ViTImageProcessor",
    "size": 64,
    "do_rescale": False,
    "do_normalize": False,
}
# For each model: its file, what that holds, and pairs of a text in it and a typo.
_FILES = {
    "rollout": (
        "model.yaml",
        "traffic: {1: 90, 2: 10}\nshadow: 3",
        [("traffic", "trafic"), ("}", ""), ("10", "20")],
    ),
    "triton": (
        "config.pbtxt",
        "version_policy { specific { versions: [1] } }",
        [("policy", "polcy"), ("1", "7")],
    ),
    "chain": (
        "pipeline.yaml",
        "steps: [{model: step, version: 1}]",
        [("]", ""), ("step, version: 1", "stpe")],
    ),
    "exported": ("1/preprocessor_config.json", json.dumps(_PROCESSOR), [("}", ""), ("ViT", "Vit")]),
}


class _Chain(Dense):
    """A pipeline that gives the answers of the model that it runs."""

    def write(self, folder, variant, golden_variant):
        folder.parent.mkdir()


def deploy(repository):
    """Those to call."""
    rollout, triton, step = (Deployment(repository / name, Dense()) for name in ("rollout", "triton", "step"))
    for each in (rollout, rollout, triton, step):
        each.add_version()
    rollout.may_answer = {None: {"1", "2"}}
    (triton.folder / "model.yaml").unlink()
    others = [Deployment(repository / "chain", _Chain()), Deployment(repository / "exported", Pictures())]
    for name, (file, text, _) in _FILES.items():
        (repository / name / file).write_text(text)
    return [rollout, triton, *others]


def plan(server, repository, meanwhile):
    return [
        (f"Broken edits of {file.rpartition('/')[2]}", partial(_break, server, repository, name, meanwhile))
        for name, (file, *_) in _FILES.items()
    ]


def _break(server, repository, name, meanwhile):
    def is_reported():
        return any(entry["error"] or entry["routing_error"] for entry in server.models(name))

    file, text, typos = _FILES[name]
    for old, new in typos:
        (repository / name / file).write_text(text.replace(old, new))
        wait_for(is_reported, f"the typo {new!r} in {file} to be reported")
        meanwhile()
        (repository / name / file).write_text(text)
        wait_for(
            lambda: {e["state"] for e in server.models(name)} == {"ready"} and not is_reported(), "the mend"
        )
