import json

from benchmarks.text import measure

print(json.dumps(measure(), indent=2))
