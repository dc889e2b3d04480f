"""The Open Inference Protocol, over REST and gRPC. `documents` and `checks` know neither transport."""
