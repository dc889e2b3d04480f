"""Writes checkpoints for test_export.py, and their libraries' answers. It needs the extra `export`."""

import json
import shutil
import sys
from pathlib import Path

import transformers
from sentence_transformers import SentenceTransformer, SparseEncoder, models

TEXTS = [
    "Wolfgang Schäuble flew from Reykjavik to meet Nordic Oars Ltd. in New York.",
    "\N{ROWBOAT}\N{WATER WAVE} Jose\u0301 Garci\u0301a met 李明 and Zoë O'Neill-Smith in 東京 (Tokyo)!",
    "thanks",
    "",
    "Angela Merkel visited Microsoft's office in Zürich.\nThe UN was not told. " * 9,
]

folder = Path(sys.argv[1])
words = transformers.AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")
small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
encoder = transformers.BertModel(transformers.BertConfig(**small))
towers = transformers.T5Model(transformers.T5Config(d_model=8, d_ff=8, d_kv=4, num_layers=1, num_heads=2))
for name, model in {"headless": encoder, "two-towers": towers}.items():
    model.save_pretrained(folder / name)
    words.save_pretrained(folder / name)
layers = [
    models.Transformer(str(folder / "headless")),
    models.Pooling(16),
    models.Dense(16, 5),
    models.Normalize(),
]
SentenceTransformer(modules=layers).save(str(folder / "dense"))
shutil.copytree(folder / "dense", folder / "shallow")
transformers.BertConfig(**small | {"num_hidden_layers": 2}).save_pretrained(folder / "shallow")
encoder.config.architectures = ["BertForSequenceClassification"]
encoder.config.save_pretrained(folder / "headless")

sparse = SparseEncoder("distilbert/distilbert-base-uncased")
sparse.save(str(folder / "splade"))
tag = transformers.pipeline("ner", "dslim/bert-base-NER")
expected = {}
for text in TEXTS:
    vector = sparse.encode(text).coalesce()
    found = {how: tag([text], aggregation_strategy=how)[0] for how in ("first", "simple", "max", "average")}
    expected[text] = {
        "sparse": [vector.indices()[0].tolist(), vector.values().tolist()],
        "entities": {
            how: [
                [each["entity_group"], each["start"], each["end"], float(each["score"])] for each in entities
            ]
            for how, entities in found.items()
        },
    }
(folder / "expected.json").write_text(json.dumps(expected))
