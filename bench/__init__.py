"""halfulp beside PyTorch, onnxruntime and JAX. Run it with `./dev bench`."""
