"""Handlers that are built with XLA's header run here as they do under JAX."""

import ctypes
import gc
import subprocess
from pathlib import Path

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import ffi, lax
from spile._impl.ops.callbacks import foreign
from spile.extend.core import Primitive
from spile.interpreters import mlir

ROOT = Path(__file__).parent.parent.parent
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("ffi") / "handlers.so"
    source = Path(__file__).with_name("handlers.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{ffi.include_dir()}", source, "-o", path], check=True
    )
    loaded = ctypes.CDLL(str(path))
    for name in "number in_place too_new describe later".split():
        ffi.register_ffi_target(name, ffi.pycapsule(getattr(loaded, name)))
    return loaded


def number(x, **options):
    return ffi.ffi_call("number", jax.ShapeDtypeStruct(x.shape, x.dtype), **options)(x)


# Each of our structs, XLA's name for it, and its fields: ours=theirs, or the name that both have.
STRUCTS = """
Text ByteSpan data=ptr size=len; Version Api_Version major=major_version minor=minor_version
Buffer Buffer dtype data rank shape=dims; Buffers Args count=size kinds=types items=args
Buffers Rets count=size kinds=types items=rets
Scalar Scalar dtype value; Array Array dtype size data
Attributes Attrs count=size kinds=types names items=attrs; TypeInfo TypeInfo destroy=deleter
Frame CallFrame api run=ctx stage operands=args results=rets attributes=attrs future
Metadata Metadata version=api_version traits state_type=state_type_id
MetadataRequest Metadata_Extension kind=extension_base.type next=extension_base.next metadata
NewError Error_Create_Args message code=errc; OfError Error_GetMessage_Args error message
OfError Error_Destroy_Args error; NewType Type_Register_Args name id=type_id info=type_info
State State_Set_Args run=ctx stage type=type_id value=state
State State_Get_Args run=ctx stage type=type_id value=state
Allocation DeviceMemory_Allocate_Args run=ctx bytes=size alignment data
Release DeviceMemory_Free_Args run=ctx bytes=size data
Task ThreadPool_Schedule_Args run=ctx function=task data; OfFuture Future_Create_Args future
OfFuture Future_SetAvailable_Args future; OfFuture Future_SetError_Args future error
Question<int64_t*> ThreadPool_NumThreads_Args run=ctx answer=num_threads
Question<int64_t> RunId_Get_Args answer=run_id
Question<int32_t> DeviceOrdinal_Get_Args answer=device_ordinal; Api Api version=api_version"""
FUNCTIONS = """create_error=Error_Create get_message=Error_GetMessage destroy_error=Error_Destroy
register_handler=Handler_Register get_stream=Stream_Get register_type=Type_Register
get_user_data=ExecutionContext_Get set_state=State_Set get_state=State_Get
allocate=DeviceMemory_Allocate release=DeviceMemory_Free schedule=ThreadPool_Schedule
count_threads=ThreadPool_NumThreads create_future=Future_Create finish_future=Future_SetAvailable
fail_future=Future_SetError get_run_id=RunId_Get get_device=DeviceOrdinal_Get"""
NUMBERS = """kMajorVersion=API_MAJOR kMinorVersion=API_MINOR kInstantiate=ExecutionStage_INSTANTIATE
kPrepare=ExecutionStage_PREPARE kInitialize=ExecutionStage_INITIALIZE
kExecute=ExecutionStage_EXECUTE
kArray=AttrType_ARRAY kDictionary=AttrType_DICTIONARY kScalar=AttrType_SCALAR
kString=AttrType_STRING
kBufferKind=ArgType_BUFFER kBufferKind=RetType_BUFFER kMetadataKind=Extension_Metadata
kNotFound=Error_Code_NOT_FOUND kUnimplemented=Error_Code_UNIMPLEMENTED
kResourceExhausted=Error_Code_RESOURCE_EXHAUSTED Frame{}.head.size=CallFrame_STRUCT_SIZE
sizeof(Buffer)=Buffer_STRUCT_SIZE sizeof(Api)=Api_STRUCT_SIZE
sizeof(State)=State_Set_Args_STRUCT_SIZE
Metadata{}.size=Metadata_STRUCT_SIZE sizeof(MetadataRequest)=Metadata_Extension_STRUCT_SIZE"""


def test_layouts_and_numbers_are_the_headers(tmp_path):
    facts = ["int({}) == int(XLA_FFI_{})".format(*pair.split("=")) for pair in NUMBERS.split()]
    rows = [row.split() for row in STRUCTS.strip().replace("\n", ";").split(";")]
    for ours, theirs, *fields in [
        *rows,
        ["Api", "Api", *FUNCTIONS.replace("=", "=XLA_FFI_").split()],
    ]:
        for mine, other in ((field.split("=") * 2)[:2] for field in fields):
            facts.append(f"offsetof({ours}, {mine}) == offsetof(XLA_FFI_{theirs}, {other})")
            facts.append(f"sizeof({ours}{{}}.{mine}) == sizeof(XLA_FFI_{theirs}{{}}.{other})")
    spelling = {"bool": "pred", "uint": "u", "int": "s", "float": "f", "complex": "c", "_": ""}
    for name, code in foreign.DTYPE_CODES.items():
        for long, short in spelling.items():
            name = name.replace(long, short)
        facts.append(f"XLA_FFI_DataType_{name.upper()} == {code}")
    lines = ['#include "xla/ffi/api/c_api.h"', '#include "extension/xla_ffi.h"']
    lines += ["using namespace spile::xla;", *[f"static_assert({fact});" for fact in facts]]
    (tmp_path / "a.cpp").write_text("\n".join(lines))
    flags = ["-std=c++20", "-w", "-fpermissive", "-fsyntax-only", f"-I{ROOT / 'native'}"]
    subprocess.run(["c++", *flags, f"-I{ffi.include_dir()}", tmp_path / "a.cpp"], check=True)


SETUP = """import ctypes
library = ctypes.CDLL({path!r})
for name in ("describe", "number"):
    jax.ffi.register_ffi_target(name + "{tag}", jax.ffi.pycapsule(getattr(library, name)))
describe = jax.ffi.ffi_call("describe{tag}", jax.ShapeDtypeStruct((900,), np.uint8))
number = lambda x, **options: jax.ffi.ffi_call("number{tag}", x, **options)(x)
"""


@pytest.mark.parametrize("jit", [False, True])
def test_handlers_see_what_jax_shows_them(oracle, library, jit):
    source = """
attributes = dict(z=1, y=2.5, b=True, s="é", raw=b"a\\0b", h=np.float32(3), u=np.uint8(7),
    a=np.arange(3, dtype=np.int16), f=np.array([1.5]), nested=dict(k=np.int32(-1), e="text"))
p = __import__(jax.__name__ + ".extend.core").extend.core.Primitive("numbered")
p.def_abstract_eval(lambda x: x)
mlir = __import__(jax.__name__ + ".interpreters.mlir").interpreters.mlir
rule = jax.ffi.ffi_lowering("number{tag}", operand_layouts=[(1, 0, 2)], result_layouts=[(0, 2, 1)])
mlir.register_lowering(p, rule)
[
    describe(x[0, 0] * (1 + 2j), x[0] > 3, x[1, 1].astype(jnp.bfloat16), 5, x[:0], **attributes),
    number(x, input_layouts=[(2, 0, 1)]), number(x + 1, output_layouts=(2, 0, 1)),
    jax.jit(p.bind)(x + 2),  # XLA takes calls that differ only in their layouts for the same.
    *[jax.vmap(lambda x: number(x, vmap_method=method, input_layouts=[(1, 0)]), 1)(x)
      for method in ("sequential", "expand_dims", "broadcast_all")],
]"""
    oracle.compare((SETUP + source).format(path=library._name, tag=jit), jit=jit, x=X)


def test_slices_of_a_scan_are_aligned_and_python_is_not_entered(library, monkeypatch):
    monkeypatch.setattr(foreign.ForeignFunction, "__call__", None)
    rows = np.ones((9, 101), np.float32)
    np.testing.assert_array_equal(lax.map(number, rows), rows + np.arange(101))


def test_an_aliased_operand_is_left_as_it_was(library):
    x = jnp.zeros(300)
    bump = ffi.ffi_call("in_place", x, input_output_aliases={0: 0})
    for function in (
        bump,
        jax.jit(bump),
        lambda x: lax.fori_loop(0, 3, lambda _, x: bump(x), x) / 3,
    ):
        assert function(x)[0] == 1 and x[0] == 0


def test_only_side_effects_keep_a_call(library):
    calls, x = ctypes.c_int64.in_dll(library, "calls"), jnp.ones(3)
    for has_side_effect in (False, True):
        calls.value = 0
        jax.jit(lambda x, flag=has_side_effect: [number(x, has_side_effect=flag), x][1])(x)
        assert calls.value == has_side_effect
    idle = jax.vmap(
        lambda x: lax.cond(x > 0, lambda: number(x, vmap_method="sequential"), lambda: x)
    )
    assert idle(jnp.array([-1.0, 2.0])).tolist() == [-1, 2]


def test_errors_become_exceptions(library):
    for function in (number, jax.jit(number), lambda x: lax.map(number, x)):
        with pytest.raises(jax.errors.JaxRuntimeError, match="INVALID_ARGUMENT: a negative number"):
            function(-X)
    later = jax.jit(lambda x: ffi.ffi_call("later", x)(x))
    assert later(4.0) == 8
    with pytest.raises(jax.errors.JaxRuntimeError, match="a late failure"):
        later(-4.0)


def test_state_lasts_as_long_as_its_program(library):
    def address(name):
        return ffi.pycapsule(ctypes.addressof(ctypes.c_char.in_dll(library, name)))

    ffi.register_ffi_type(
        "counter", {"type_id": address("counter_id"), "type_info": address("counter_info")}
    )
    stages = {"instantiate": library.new_counter, "execute": library.count}
    ffi.register_ffi_target("count", {name: ffi.pycapsule(x) for name, x in stages.items()})
    count = jax.jit(ffi.ffi_call("count", jnp.int32(0), has_side_effect=True))
    instances = ctypes.c_int64.in_dll(library, "instances")
    assert [count(), count(), instances.value] == [1, 2, 1]
    del count
    jax.clear_caches()
    gc.collect()
    assert instances.value == 0


def test_a_lowering_rule_passes_parameters_as_attributes(library):
    shown = Primitive("shown")
    shown.def_abstract_eval(lambda *, k: jax.core.ShapedArray((20,), np.uint8))
    mlir.register_lowering(shown, ffi.ffi_lowering("describe"))
    assert (
        bytes(np.asarray(jax.jit(lambda: shown.bind(k=np.int8(5)))())).rstrip(b"\0") == b"k=3(2:05)"
    )


@pytest.mark.parametrize(
    ("source", "error", "text"),
    [
        ("ffi.ffi_call('unknown', X)(X)", jax.errors.JaxRuntimeError, "No FFI handler"),
        ("ffi.ffi_call('too_new', X)(X)", NotImplementedError, "version 0.99"),
        ("ffi.register_ffi_target('f', print)", TypeError, "must be a PyCapsule"),
        ("ffi.pycapsule(0)", ValueError, "null pointer"),
        ("ffi.ffi_call('number', X)(X, k=[1])", TypeError, "attribute k"),
        ("ffi.ffi_call('number', X)(jax.random.key(0))", TypeError, "key_data"),
        ("ffi.ffi_call('number', 3)", ValueError, "no shape and dtype"),
        ("number(X, input_layouts=[(0, 0, 1)])", ValueError, "not a layout"),
        ("number(X, input_output_aliases={0: 1})", ValueError, "maps 0 to 1"),
        ("number(X, custom_call_api_version=2)", NotImplementedError, "untyped"),
        ("jax.vmap(number)(X)", NotImplementedError, "vmap_method"),
        ("jax.jvp(number, [X], [X])", ValueError, "cannot be differentiated"),
        ("jax.export.export(jax.jit(number))(X).serialize()", Exception, "callback"),
        (
            "jax.export.to_c(jax.export.export(jax.jit(number))(X), folder, 'f')",
            NotImplementedError,
            "ffi",
        ),
    ],
)
def test_bad_input(library, tmp_path, source, error, text):
    with pytest.raises(error, match=text):
        eval(source, globals(), {"folder": tmp_path})
