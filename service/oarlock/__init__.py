"""Oarlock: a model server for Paddle and ONNX models."""
