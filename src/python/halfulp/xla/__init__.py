"""Imports from the XLA family: `jaxpr` and `stablehlo` read programs, and share `lowerings`."""
