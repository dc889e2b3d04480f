"""SparseEncoder and transformers' tagger behind FastAPI. With one argument, it writes the SPLADE model."""

import sys

import transformers
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sentence_transformers import SparseEncoder

app = FastAPI()


class Body(BaseModel):
    input: str


@app.get("/readyz")
def ready():
    return {}


@app.post("/embed")
def embed(body: Body):
    vector = sparse.encode(body.input, show_progress_bar=False).coalesce()
    weights = {
        "indices": vector.indices()[0].tolist(),
        "values": vector.values().tolist(),
        "size": len(vector),
    }
    return {"results": [{"sparse_embedding": weights}]}


@app.post("/entities")
def entities(body: Body):
    found = [
        {"label": e["entity_group"], "start": e["start"], "end": e["end"], "score": float(e["score"])}
        for e in tag(body.input)
    ]
    return {"results": [{"entities": found}]}


if len(sys.argv) == 2:
    # A masked-language model stands in. Its scores are lowered, so that its vectors are sparse.
    sparse = SparseEncoder("distilbert/distilbert-base-uncased")
    sparse[0].auto_model.vocab_projector.bias.data -= 8
    sparse.save(sys.argv[1])
else:
    splade, tagger, host, port = sys.argv[1:]
    sparse = SparseEncoder(splade, device="cpu")
    tag = transformers.pipeline("ner", tagger, aggregation_strategy="first", device="cpu")
    uvicorn.run(app, host=host, port=int(port), access_log=False)
