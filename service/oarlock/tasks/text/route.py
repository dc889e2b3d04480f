"""POST /entities."""

from typing import Literal

from pydantic import BaseModel, Field

from oarlock.tasks.routes import TEXT_FILES, MayMark, Route

MOST_CHARACTERS = 1_000_000


class EntitiesOptions(MayMark):
    aggregation: Literal["first", "simple", "max", "average"] = Field(
        "first",
        description="A word's tag is that of its first token, of its surest, or of their mean. "
        "With simple, each token has its own.",
    )


class Entity(BaseModel):
    label: str
    text: str
    start: int = Field(description="In characters of the text as sent, from 0.")
    end: int
    score: float


class Entities(BaseModel):
    entities: list[Entity]
    tokens: int


ROUTE = Route(
    "entities",
    "Find the named things in text",
    "an export of a model for token classification, with its tokenizer.json and config.json",
    Entities,
    TEXT_FILES,
    EntitiesOptions,
)
