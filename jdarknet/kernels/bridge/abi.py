"""The layout of XLA's foreign function interface, from xla/ffi/api/c_api.h, which ships in jaxlib."""

VERSION = 0, 3  # what handlers declare. XLA refuses them if it no longer keeps to that version

# In bytes, by the header's own names.
OFFSETS = {
    "XLA_FFI_CallFrame.extension_start": 8,
    "XLA_FFI_CallFrame.api": 16,
    "XLA_FFI_CallFrame.ctx": 24,
    "XLA_FFI_CallFrame.args.args": 72,
    "XLA_FFI_CallFrame.rets.rets": 112,
    "XLA_FFI_Buffer.data": 24,
    "XLA_FFI_Metadata_Extension.metadata": 24,
    "XLA_FFI_Metadata.api_version.major_version": 24,
    "XLA_FFI_Metadata.api_version.minor_version": 28,
    "XLA_FFI_Metadata.traits": 32,
    "XLA_FFI_Api.XLA_FFI_ThreadPool_Schedule": 136,
    "XLA_FFI_ThreadPool_Schedule_Args.struct_size": 0,
    "XLA_FFI_ThreadPool_Schedule_Args.extension_start": 8,
    "XLA_FFI_ThreadPool_Schedule_Args.ctx": 16,
    "XLA_FFI_ThreadPool_Schedule_Args.task": 24,
    "XLA_FFI_ThreadPool_Schedule_Args.data": 32,
}
SCHEDULE_ARGS_SIZE = 40
