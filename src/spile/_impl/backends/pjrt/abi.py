"""The part of the PJRT C API that we use, as of version 0.81. A test compares it with the header.

Each function takes one struct, which begins with its size and a chain of extensions. Fields are
only ever appended, so a plug-in of another minor version reads those that both sides know.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

MAJOR = 0
MINOR = 81

# The table of functions, up to the last that we call.
FUNCTIONS = """
    Error_Destroy Error_Message Error_GetCode Plugin_Initialize Plugin_Attributes Event_Destroy
    Event_IsReady Event_Error Event_Await Event_OnReady Client_Create Client_Destroy
    Client_PlatformName Client_ProcessIndex Client_PlatformVersion Client_Devices
    Client_AddressableDevices Client_LookupDevice Client_LookupAddressableDevice
    Client_AddressableMemories Client_Compile Client_DefaultDeviceAssignment
    Client_BufferFromHostBuffer DeviceDescription_Id DeviceDescription_ProcessIndex
    DeviceDescription_Attributes DeviceDescription_Kind DeviceDescription_DebugString
    DeviceDescription_ToString Device_GetDescription Device_IsAddressable Device_LocalHardwareId
    Device_AddressableMemories Device_DefaultMemory Device_MemoryStats Memory_Id Memory_Kind
    Memory_DebugString Memory_ToString Memory_AddressableByDevices Executable_Destroy
    Executable_Name Executable_NumReplicas Executable_NumPartitions Executable_NumOutputs
    Executable_SizeOfGeneratedCodeInBytes Executable_GetCostAnalysis Executable_OutputMemoryKinds
    Executable_OptimizedProgram Executable_Serialize LoadedExecutable_Destroy
    LoadedExecutable_GetExecutable LoadedExecutable_AddressableDevices LoadedExecutable_Delete
    LoadedExecutable_IsDeleted LoadedExecutable_Execute Executable_DeserializeAndLoad
    LoadedExecutable_Fingerprint Buffer_Destroy Buffer_ElementType Buffer_Dimensions
    Buffer_UnpaddedDimensions Buffer_DynamicDimensionIndices Buffer_GetMemoryLayout
    Buffer_OnDeviceSizeInBytes Buffer_Device Buffer_Memory Buffer_Delete Buffer_IsDeleted
    Buffer_CopyToDevice Buffer_ToHostBuffer Buffer_IsOnCpu Buffer_ReadyEvent Buffer_UnsafePointer
    Buffer_IncreaseExternalReferenceCount Buffer_DecreaseExternalReferenceCount
    Buffer_OpaqueDeviceMemoryDataPointer CopyToDeviceStream_Destroy CopyToDeviceStream_AddChunk
    CopyToDeviceStream_TotalBytes CopyToDeviceStream_GranuleSize CopyToDeviceStream_CurrentBytes
    TopologyDescription_Create TopologyDescription_Destroy TopologyDescription_PlatformName
    TopologyDescription_PlatformVersion TopologyDescription_GetDeviceDescriptions
    TopologyDescription_Serialize TopologyDescription_Attributes Compile
    Executable_OutputElementTypes Executable_OutputDimensions Buffer_CopyToMemory
    Client_CreateViewOfDeviceBuffer Executable_Fingerprint Client_TopologyDescription
    Executable_GetCompiledMemoryStats
""".split()

ERROR_CODES = """
    OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
    PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED
    INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED
""".split()

ELEMENT_TYPES = """
    INVALID PRED S8 S16 S32 S64 U8 U16 U32 U64 F16 F32 F64 BF16 C64 C128 F8E5M2 F8E4M3FN
    F8E4M3B11FNUZ F8E5M2FNUZ F8E4M3FNUZ S4 U4 TOKEN S2 U2 F8E4M3 F8E3M4
""".split()

VALUE_TYPES = "kString kInt64 kInt64List kFloat kBool".split()
COPY_DURING_CALL = 0  # PJRT_HostBufferSemantics_kImmutableOnlyDuringCall

MEMORY_STATS = """
    peak_bytes_in_use num_allocs largest_alloc_size bytes_limit bytes_reserved peak_bytes_reserved
    bytes_reservable_limit largest_free_block_bytes pool_bytes peak_pool_bytes
""".split()
COMPILED_SIZES = [f"{x}_size_in_bytes" for x in "generated_code argument output alias temp".split()]

# Each field is `name` for a pointer, or else `name:type`.
_HEAD = "struct_size:size extension_start "
_ARGUMENTS = {
    "Error_Destroy": "error",
    "Error_Message": "error message message_size:size",
    "Error_GetCode": "error code:int",
    "Plugin_Initialize": "",
    "Event_Destroy": "event",
    "Event_IsReady": "event is_ready:bool",
    "Event_Await": "event",
    "Client_Create": """create_options num_options:size kv_get_callback kv_get_user_arg
        kv_put_callback kv_put_user_arg client kv_try_get_callback kv_try_get_user_arg""",
    "Client_PlatformName": "client platform_name platform_name_size:size",
    "Client_PlatformVersion": "client platform_version platform_version_size:size",
    "Client_TopologyDescription": "client topology",
    "Client_AddressableDevices": "client addressable_devices num_addressable_devices:size",
    "Client_Compile": "client program compile_options compile_options_size:size executable",
    "Client_BufferFromHostBuffer": """client data type:int dims num_dims:size byte_strides
        num_byte_strides:size host_buffer_semantics:int device memory device_layout
        done_with_host_buffer buffer""",
    "DeviceDescription_Id": "device_description id:int",
    "DeviceDescription_Kind": "device_description device_kind device_kind_size:size",
    "Device_GetDescription": "device device_description",
    "Device_LocalHardwareId": "device local_hardware_id:int",
    "Device_AddressableMemories": "device memories num_memories:size",
    "Device_DefaultMemory": "device memory",
    "Device_MemoryStats": "device bytes_in_use:long "
    + " ".join(f"{name}:long {name}_is_set:bool" for name in MEMORY_STATS),
    "Memory_Kind": "memory kind kind_size:size",
    "Executable_Destroy": "executable",
    "Executable_NumOutputs": "executable num_outputs:size",
    "Executable_GetCostAnalysis": "executable num_properties:size properties",
    "Executable_GetCompiledMemoryStats": "executable "
    + " ".join(f"{side}{name}:long" for side in ("", "host_") for name in COMPILED_SIZES)
    + " peak_memory_in_bytes:long",
    "Executable_Serialize": """executable serialized_bytes serialized_bytes_size:size
        serialized_executable serialized_executable_deleter""",
    "Executable_DeserializeAndLoad": """client serialized_executable serialized_executable_size:size
        loaded_executable overridden_serialized_compile_options
        overridden_serialized_compile_options_size:size""",
    "LoadedExecutable_Destroy": "executable",
    "LoadedExecutable_GetExecutable": "loaded_executable executable",
    "LoadedExecutable_Execute": """executable options argument_lists num_devices:size num_args:size
        output_lists device_complete_events execute_device""",
    "Buffer_Destroy": "buffer",
    "Buffer_CopyToMemory": "buffer dst_memory dst_buffer",
    "Buffer_ToHostBuffer": "src host_layout dst dst_size:size event",
    "Buffer_ReadyEvent": "buffer event",
    "CopyToDeviceStream_Destroy": "stream",
    "CopyToDeviceStream_AddChunk": "stream chunk transfer_complete",
    "TopologyDescription_Serialize": """topology serialized_bytes serialized_bytes_size:size
        serialized_topology serialized_topology_deleter""",
}
STRUCTS = {
    **{f"{name}_Args": _HEAD + fields for name, fields in _ARGUMENTS.items()},
    "Api_Version": _HEAD + "major_version:int minor_version:int",
    "Api": _HEAD + "pjrt_api_version:Api_Version",
    "NamedValue": _HEAD + "name name_size:size type:int int64_value:long value_size:size",
    "Program": _HEAD + "code code_size:size format format_size:size",
    "Buffer_MemoryLayout_Tiled": _HEAD
    + "minor_to_major minor_to_major_size:size tile_dims tile_dim_sizes num_tiles:size",
    "Buffer_MemoryLayout": _HEAD + "tiled:Buffer_MemoryLayout_Tiled type:int",
    "ExecuteOptions": _HEAD
    + """send_callbacks recv_callbacks num_send_ops:size num_recv_ops:size launch_id:int
        non_donatable_input_indices num_non_donatable_input_indices:size context call_location
        num_tasks:size task_ids incarnation_ids""",
    "Chunk": "data size:size deleter deleter_arg",
    "SendCallbackInfo": "channel_id:long user_arg send_callback",
    "RecvCallbackInfo": "channel_id:long user_arg recv_callback",
}

Pointer = ctypes.c_void_p
_SCALARS: dict[str, Any] = {
    "": Pointer,
    "size": ctypes.c_size_t,
    "int": ctypes.c_int,
    "long": ctypes.c_int64,
    "bool": ctypes.c_bool,
}

Function = ctypes.CFUNCTYPE(Pointer, Pointer)
Deleter = ctypes.CFUNCTYPE(None, Pointer)
ChunkDeleter = ctypes.CFUNCTYPE(None, Pointer, Pointer)
MakeError = ctypes.CFUNCTYPE(Pointer, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
SendCallback = ctypes.CFUNCTYPE(Pointer, Pointer, Pointer, ctypes.c_size_t, ctypes.c_bool, Pointer)
RecvCallback = ctypes.CFUNCTYPE(None, Pointer, Pointer)


@functools.cache
def struct_type(name: str) -> Any:
    parts = [field.partition(":") for field in STRUCTS[name].split()]
    fields = [(field, _SCALARS.get(kind) or struct_type(kind)) for field, _, kind in parts]
    declared: Any = type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
    last = getattr(declared, fields[-1][0])
    declared.used_size = last.offset + last.size  # Without the padding, as the API counts it.
    return declared


def struct(name: str, /, **fields: Any) -> Any:
    """A pointer field takes an address. Whoever passes one keeps its memory alive."""
    declared = struct_type(name)
    if STRUCTS[name].startswith(_HEAD):
        return declared(declared.used_size, **fields)
    return declared(**fields)
