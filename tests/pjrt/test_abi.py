"""The client against the API's header and its rules of ownership."""

import collections
import ctypes
import gc
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import spile as jax
from spile._impl.backends.pjrt import abi, plugins
from spile._impl.backends.pjrt.buffers import element_type
from spile._impl.backends.pjrt.clients import Client, PluginDevice
from spile._impl.base import dtypes


def build(folder, source, *flags):
    include = Path(plugins.library_paths()["xla_cpu"]).parent / "include"
    (folder / "a.c").write_text(f'#include "pjrt_c_api.h"\n{source}')
    subprocess.run(["cc", f"-I{include}", *flags, folder / "a.c", "-o", folder / "a"], check=True)
    return folder / "a"


def test_layouts_and_numbers_are_the_headers(tmp_path):
    facts = {
        "PJRT_API_MAJOR": abi.MAJOR,
        "PJRT_API_MINOR": abi.MINOR,
        "PJRT_HostBufferSemantics_kImmutableOnlyDuringCall": abi.COPY_DURING_CALL,
    }
    for name in abi.STRUCTS:
        declared = abi.struct_type(name)
        for field, kind in declared._fields_:
            facts[f"offsetof(PJRT_{name}, {field})"] = getattr(declared, field).offset
            facts[f"sizeof(((PJRT_{name}*)0)->{field})"] = ctypes.sizeof(kind)
        if name != "Api":
            facts[f"sizeof(PJRT_{name})"] = ctypes.sizeof(declared)
        if name not in ("Api", "Chunk"):
            facts[f"PJRT_{name}_STRUCT_SIZE"] = declared.used_size
    for k, name in enumerate(abi.FUNCTIONS):
        facts[f"offsetof(PJRT_Api, PJRT_{name})"] = ctypes.sizeof(abi.struct_type("Api")) + 8 * k
    enums = {"Error_Code": abi.ERROR_CODES, "Buffer_Type": abi.ELEMENT_TYPES}
    for enum, names in (enums | {"NamedValue": abi.VALUE_TYPES}).items():
        facts |= {f"PJRT_{enum}_{name}": k for k, name in enumerate(names)}
    lines = [f'_Static_assert({fact} == {value}, "{fact}");' for fact, value in facts.items()]
    build(tmp_path, "\n".join(lines), "-c")


def test_each_dtype_has_its_own_element_type():
    assert len(set(map(element_type, dtypes.ALL))) == len(dtypes.ALL)


@pytest.mark.parametrize("size, major", [("PJRT_Api_STRUCT_SIZE", 1), ("400", 0)])
def test_another_major_version_or_a_short_table_is_refused(size, major, tmp_path):
    source = f"""
        static PJRT_Api api = {{{size}, 0, {{PJRT_Api_Version_STRUCT_SIZE, 0, {major}, 20}}}};
        const PJRT_Api* GetPjrtApi(void) {{ return &api; }}
    """
    with pytest.raises(RuntimeError, match=f"has version {major}.20"):
        plugins.Plugin("old", str(build(tmp_path, source, "-shared", "-fPIC")))


def test_what_is_no_plugin_is_refused(tmp_path, monkeypatch):
    library = build(tmp_path, "int x;", "-shared", "-fPIC")
    monkeypatch.setenv("PJRT_NAMES_AND_LIBRARY_PATHS", f"mine:{library},gone:{tmp_path}/gone.so")
    for name, text in [("mine", "GetPjrtApi"), ("gone", "cannot be loaded"), ("tpu", "xla_cpu")]:
        with pytest.raises(RuntimeError, match=text):
            jax.devices(name)
    monkeypatch.setenv("PJRT_NAMES_AND_LIBRARY_PATHS", "nameless")
    with pytest.raises(ValueError, match="name:path"):
        jax.devices("nameless")


def test_options_reach_the_plugin(device):
    option = jax._impl.base.config.pjrt_options
    with option({"cpu_device_count": 3}):
        assert len(Client("second", device.client.plugin.path, PluginDevice).devices) == 3
    with option("cpu_device_count:many"), pytest.raises(ValueError, match="a number"):
        Client("third", device.client.plugin.path, PluginDevice)


def test_all_that_is_handed_over_is_destroyed_once(device, monkeypatch, tmp_path):
    plugin, alive, made = device.client.plugin, collections.Counter(), set()
    handed_over = {
        "Client_BufferFromHostBuffer": ["buffer", "done_with_host_buffer"],
        "Buffer_CopyToMemory": ["dst_buffer"],
        "Buffer_ToHostBuffer": ["event"],
        "Buffer_ReadyEvent": ["event"],
        "Client_Compile": ["executable"],
        "LoadedExecutable_GetExecutable": ["executable"],
    }

    def counting(name, **fields):
        args = type(plugin).call(plugin, name, **fields)
        handles = [getattr(args, field) for field in handed_over.get(name, ())]
        if name == "LoadedExecutable_Execute":
            (results,) = plugins.pointers_at(args.output_lists, 1)
            handles = plugins.pointers_at(results, 2)
            handles += plugins.pointers_at(args.device_complete_events, 1)
        alive.update(filter(None, handles))
        made.add(name)
        alive.subtract(fields.values() if name.endswith("_Destroy") else ())
        alive.update([fields["error"]] if name == "Error_Message" else ())
        return args

    def work():
        x = jax.device_put(jax.device_put(np.ones(99), device), device.client.devices[0])
        y, z = jax.jit(lambda x: (x + np.arange(99.0), x), device=device)(x)
        assert y.block_until_ready().tolist()[2] == 3 and z.is_ready() in (False, True)
        x.delete()
        with pytest.raises(NotImplementedError):
            jax.jit(lambda x: jax.debug.print("{}", x))(y)

    def settle():
        device.last_run = plugins.Event(plugin, None)
        jax.clear_caches()
        gc.collect()

    settle()
    monkeypatch.setattr(plugin, "call", counting, raising=False)
    work()
    settle()
    assert made >= {*handed_over, "Error_Destroy"} and set(alive.values()) == {0}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_and_does_not_hang(device):
    x = jax.device_put(1.0, device)
    if (child := os.fork()) == 0:
        try:
            x.block_until_ready()
        except RuntimeError as error:
            del x
            os._exit(7 if "fork" in str(error) else 1)
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_the_variables_for_a_gpus_memory_become_typed_options(monkeypatch):
    from spile._impl.backends.pjrt.options import client_options, named_values

    settings = {"PREALLOCATE": " False", "MEM_FRACTION": ".5", "ALLOCATOR": "Platform"}
    for name, text in settings.items():
        monkeypatch.setenv(f"XLA_PYTHON_CLIENT_{name}", text)
    assert client_options(is_gpu=False) == {}
    with jax._impl.base.config.pjrt_options({"visible_devices": [2, 5], "memory_fraction": 1}):
        options = client_options(is_gpu=True)
    values = named_values(options)
    assert options["preallocate"] is False and options["allocator"] == "platform"
    assert [abi.VALUE_TYPES[x.type] for x in values] == "kBool kFloat kString kInt64List".split()
    assert [*(ctypes.c_int64 * values[3].value_size).from_address(values[3].int64_value)] == [2, 5]
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "50%")
    with pytest.raises(ValueError, match="XLA_PYTHON_CLIENT_MEM_FRACTION cannot be '50%'"):
        client_options(is_gpu=True)
