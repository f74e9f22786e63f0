"""A tensor autodiff interpreter whose bits are defined by mathematics. docs/python.md is the manual."""

from . import _core, backends, ops, testing
from .arrays import DTYPES as _DTYPES
from .arrays import array, to_torch
from .errors import (
    BackendError,
    DTypeError,
    Error,
    FileError,
    LimitError,
    MissingExtraError,
    RangeError,
    ShapeError,
    SymbolError,
    TrapError,
    UnsupportedError,
    UsageError,
)
from .exports import ExportReport, check_export
from .files import load_tensors, save_tensors
from .fuzzing import Draw, fuzz, fuzz_backend
from .graph import Node
from .judging import check
from .model import Model, load
from .network import Network, Plan, Tape
from .numerics import Emulated, Ideal, TierCounts, available_kernels, limits
from .ops import *
from .pytorch import capture, from_torch
from .recipe import Recipe
from .report import Finding, Report, Verdict
from .run import Adjoints, Enclosure, Gradients, Parameters, Run
from .sampling import sample_inputs
from .studying import Study, study
from .training import Adam, AdamW, GradientAccumulator, Seed, Sgd, Training, digest
from .value import Symbol, Value
from .variations import Invariance, invariance
from .xla.jaxpr import from_jax

__all__ = [
    "backends", "ops", "testing", "array", "to_torch", "BackendError", "DTypeError", "Error",
    "FileError", "LimitError", "MissingExtraError", "RangeError", "ShapeError", "SymbolError", "TrapError",
    "UnsupportedError", "UsageError", "ExportReport", "check_export", "load_tensors", "save_tensors",
    "study", "Study", "invariance", "Invariance",
    "check", "Model", "load", "Network", "Node", "Plan", "Emulated", "Ideal", "TierCounts",
    "available_kernels", "limits", "from_torch", "Recipe", "Finding", "Report", "Verdict", "Adjoints",
    "Enclosure", "Gradients", "Parameters", "Run", "sample_inputs", "Tape", "Symbol", "Value",
    "capture", "fuzz", "fuzz_backend", "Draw", "contract_version", "f64", "f32", "f16", "bf16", "f8e4m3fn",
    "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "boolean",
    "f4e2m1", "e8m0", "i4", "u4", "i2", "u2", "from_jax",
]  # fmt: skip
__all__ += ["Training", "Sgd", "Adam", "AdamW", "GradientAccumulator", "Seed", "digest"]
__all__ += ops.__all__

__version__ = _core.version
#: It changes when any `exact` result does.
contract_version = _core.contract_version

f64, f32, f16, bf16, f8e4m3fn, f8e5m2, f8e4m3fnuz, f8e5m2fnuz, *_whole = _DTYPES.values()
i8, i16, i32, i64, u8, u16, u32, u64, boolean, f4e2m1, e8m0, i4, u4, i2, u2 = _whole
