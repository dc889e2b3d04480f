"""The Open Inference Protocol, over REST and gRPC. `catalog` and `terms` know neither transport."""
