"""Runs a source in PyTorch, beside the network that was made of it."""
