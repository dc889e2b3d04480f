"""A plain FastAPI service around sentence-transformers, as one would first write it."""

import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sentence_transformers import SentenceTransformer

name, host, port = sys.argv[1:]
model = SentenceTransformer(name, device="cpu")
app = FastAPI()


class Body(BaseModel):
    input: str


@app.get("/readyz")
def ready():
    return {}


@app.post("/embed")
def embed(body: Body):
    return {"results": [{"embedding": model.encode(body.input, show_progress_bar=False).tolist()}]}


uvicorn.run(app, host=host, port=int(port), access_log=False)
