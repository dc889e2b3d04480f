import json

from benchmarks.features import measure

print(json.dumps(measure(), indent=2))
