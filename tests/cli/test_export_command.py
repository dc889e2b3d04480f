"""What `oarlock export` does without PyTorch. tests/exporting has the rest."""

import pytest

from support.text_models import write_files


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"pytorch_model.bin": ""}, "only as a pickle (pytorch_model.bin)"),
        ({"model.safetensors": "", "2_Dense/pytorch_model.bin": ""}, "2_Dense/pytorch_model.bin"),
        (
            {"model.safetensors": "", "training_args.bin": ""},
            "pip install '.[export]', and then oarlock export",
        ),
        ({}, "is no checkpoint"),
    ],
)
def test_what_cannot_be_exported_is_named_and_leaves_nothing(oarlock, tmp_path, files, words):
    write_files(tmp_path / "checkpoint", files | {"config.json": {}})
    ran = oarlock("export", "checkpoint", "-o", "out")
    assert ran.status == 2 and words in ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]


def test_a_repository_with_a_graph_is_only_fetched(oarlock, tmp_path):
    done = oarlock("export", "hf://Xenova/all-MiniLM-L6-v2", "-o", "models/minilm", "--json").json
    assert (done["task"], done["was_converted"]) == ("embed", False)
    assert not (tmp_path / "models/minilm/model.onnx").is_symlink()
    assert "exists already" in oarlock("export", "hf://Xenova/all-MiniLM-L6-v2", "-o", "models/minilm").err


def test_serving_a_checkpoint_without_the_extra_gives_the_two_commands(oarlock):
    error = oarlock("run", "hf://timm/resnet18.a1_in1k", "--text", "a").err
    assert "pip install '.[export]', and then oarlock export hf://timm/resnet18.a1_in1k -o" in error
