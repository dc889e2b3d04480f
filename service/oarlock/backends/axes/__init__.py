"""The graph guard: follows the batch axis, and the axis of tokens, through a model's ops.

A reader for each format turns the model into the `Node`s of `nodes`. `follow` works out each value's shape
in symbols, by the rules in `layout`, `indexing` and `arithmetic`, and so sees which ops work across an axis.
An op that it does not know loses the trail, and is left to the trial at load and the audit.
"""
