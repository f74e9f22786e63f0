"""Fuzzes a backward that is written for PyTorch or JAX. docs/fuzz-python.md is the manual.

`examples` turns example inputs, or none, into a function that draws arguments, with `templates` for their
shapes. `drawing` makes a `Case` from such a function, out of `choices` that can be made again more simply.
`judge` runs the case through a `framework` and `check`, and `doubts` asks whether an honest formula could
have made the fault. `campaign` shrinks what fails, and `printing` writes it as a test that calls `replay`.
"""
