"""Judges onnxruntime on models as people ship them, quantised or fused: honest, and with planted faults."""
