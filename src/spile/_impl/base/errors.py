"""The exception types that programs written for JAX catch."""

from spile import _native


class JAXTypeError(TypeError):
    """A value of a kind that a transformation cannot work with."""


class JAXIndexError(IndexError):
    """An index of a kind that a transformation cannot work with."""


class ConcretizationTypeError(JAXTypeError):
    """Python needed the value of an array that is only being traced."""


class TracerBoolConversionError(ConcretizationTypeError):
    """Python control flow depended on a traced value."""


class TracerArrayConversionError(JAXTypeError):
    """A traced value was handed to NumPy."""


class TracerIntegerConversionError(JAXTypeError):
    """A traced value was used where Python needs an integer."""


class UnexpectedTracerError(JAXTypeError):
    """A traced value was used after its transformation had ended."""


class NonConcreteBooleanIndexError(JAXIndexError):
    """A traced mask was used as an index, so the result's shape is unknown."""


class InconclusiveDimensionOperation(Exception):
    """The answer depends on the value of a symbolic dimension."""


class TypePromotionError(ValueError):
    """Two dtypes have no common type."""


class JaxRuntimeError(RuntimeError):
    """A computation failed while it ran."""


_native.install(runtime_error=JaxRuntimeError)
