"""Element types."""

from __future__ import annotations

import enum
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np


class DType(enum.IntEnum):
    """An element type. The numbers are those of `TensorProto.DataType`."""

    label: str  # NumPy's name for it.
    bits: int
    is_float: bool
    is_integer: bool

    def __new__(cls, number: int, label: str = "", bits: int = 0) -> DType:
        dtype = int.__new__(cls, number)
        dtype._value_ = number
        dtype.label = label
        dtype.bits = bits
        dtype.is_float = "float" in label
        dtype.is_integer = "int" in label
        return dtype

    UNDEFINED = 0, "?", 0
    FLOAT = 1, "float32", 32
    UINT8 = 2, "uint8", 8
    INT8 = 3, "int8", 8
    UINT16 = 4, "uint16", 16
    INT16 = 5, "int16", 16
    INT32 = 6, "int32", 32
    INT64 = 7, "int64", 64
    STRING = 8, "string", 0
    BOOL = 9, "bool", 8
    FLOAT16 = 10, "float16", 16
    DOUBLE = 11, "float64", 64
    UINT32 = 12, "uint32", 32
    UINT64 = 13, "uint64", 64
    COMPLEX64 = 14, "complex64", 64
    COMPLEX128 = 15, "complex128", 128
    BFLOAT16 = 16, "bfloat16", 16
    FLOAT8E4M3FN = 17, "float8_e4m3fn", 8
    FLOAT8E4M3FNUZ = 18, "float8_e4m3fnuz", 8
    FLOAT8E5M2 = 19, "float8_e5m2", 8
    FLOAT8E5M2FNUZ = 20, "float8_e5m2fnuz", 8
    UINT4 = 21, "uint4", 4
    INT4 = 22, "int4", 4
    FLOAT4E2M1 = 23, "float4_e2m1fn", 4
    FLOAT8E8M0 = 24, "float8_e8m0fnu", 8
    UINT2 = 25, "uint2", 2
    INT2 = 26, "int2", 2
    FLOAT6E2M3 = 27, "float6_e2m3fn", 6
    FLOAT6E3M2 = 28, "float6_e3m2fn", 6

    def __str__(self) -> str:
        return self.label

    def __format__(self, spec: str) -> str:
        return format(self.label, spec)

    @staticmethod
    def of(array: np.ndarray[Any, Any]) -> DType:
        return _from_numpy(array.dtype)

    @property
    def numpy(self) -> np.dtype[Any]:
        return _to_numpy(self)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type or of bool."""
        if self is DType.BOOL:
            return 0, 1
        if self.label.startswith("u"):
            return 0, 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    def holds_every(self, other: DType) -> bool:
        """Whether a cast from `other` keeps every value, infinities and NaN included."""
        if self is other:
            return True
        if other is DType.BOOL or (other.is_integer and other.bits >= 8):
            low, high = other.limits
            if self.is_integer:
                return self.limits[0] <= low and high <= self.limits[1]
            return self in _PRECISION and max(-low, high) <= 2 ** _PRECISION[self]
        return self in _PRECISION and other in _PRECISION and self.bits > other.bits


# Bits of the significand, for the float types that follow IEEE 754.
_PRECISION = {DType.BFLOAT16: 8, DType.FLOAT16: 11, DType.FLOAT: 24, DType.DOUBLE: 53}


@cache
def _to_numpy(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.STRING:
        return np.dtype(object)
    return np.dtype(getattr(ml_dtypes, dtype.label, dtype.label))


@cache
def _from_numpy(numpy: np.dtype[Any]) -> DType:
    if numpy.kind in "OUS":
        return DType.STRING
    return next(dtype for dtype in DType if dtype.label == numpy.name)
