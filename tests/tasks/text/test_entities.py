"""Entities from a tagger whose tags are known. tests/exporting holds a real one against transformers."""

import pytest

from oarlock.errors import InvalidInput, TooLarge
from oarlock.tasks import text
from oarlock.tasks.items import Text
from oarlock.tasks.packed import pack, require_route
from support.loaded_tasks import Loaded
from support.text_models import BIO, tagger


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Loaded(text.find, tagger(tmp_path_factory.mktemp("tagger")))


def found(model, words, **own):
    [result] = model.results(Text(words), own=own)
    assert all(words[each["start"] : each["end"]] == each["text"] for each in result["entities"])
    return [(each["label"], each["text"]) for each in result["entities"]]


@pytest.mark.parametrize(
    ("aggregation", "expected"),
    [
        ("first", [("LOC", "Nordic"), ("ORG", "Oars")]),
        ("simple", [("LOC", "Nor"), ("ORG", "dic Oars")]),
        ("max", [("ORG", "Nordic Oars")]),
        ("average", [("ORG", "Nordic Oars")]),
    ],
)
def test_each_aggregation(model, aggregation, expected):
    assert found(model, "good Nordic Oars boat", aggregation=aggregation) == expected


def test_offsets_count_the_characters_as_sent(model):
    assert found(model, "\N{ROWBOAT} O\u0301slo\r\n李明 Oslo") == [
        ("LOC", "O\u0301slo"),
        ("PER", "李明"),
        ("LOC", "Oslo"),
    ]
    assert found(model, "") == found(model, " \n") == []


def test_an_entity_comes_out_once_and_whole_wherever_the_windows_end(model):
    for before in range(40):
        words = f"{'boat ' * before}Nordic{' Oars' * 14}{' boat' * (before % 7)} Oslo"
        assert found(model, words, aggregation="max") == [("ORG", f"Nordic{' Oars' * 14}"), ("LOC", "Oslo")]


def test_a_text_past_the_limit_is_refused_and_not_cut(model):
    with pytest.raises(TooLarge, match="1,000,000"):
        found(model, "a" * 1_000_001)


def test_bioes_ends_an_entity_at_e_and_s(tmp_path):
    model = Loaded(text.find, tagger(tmp_path, ["O", "S-X", "B-X", "I-X", "B-X", "E-X"]))
    assert [words for _, words in found(model, "Oslo Oars 李 Oars 明 Oars")] == [
        "Oslo",
        "Oars",
        "李 Oars 明",
        "Oars",
    ]


@pytest.mark.parametrize("tag", ["U-LOC", "LABEL_1", "LOC-B", "NOUN"])
def test_another_scheme_is_refused_by_name(tmp_path, tag):
    task = Loaded(text.find, tagger(tmp_path, [*BIO[:-1], tag])).task
    with pytest.raises(InvalidInput, match=f"text or tensors on /predict.*{tag}"):
        require_route(pack(task), "entities", "tagger")
