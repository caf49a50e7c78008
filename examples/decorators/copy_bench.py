"""A module that only registers: the worker's launcher runs it."""

import cupy
from cuda import bench


@bench.register()
@bench.axis.power_of_two("Bytes", [20, 24, 28])
@bench.option.stopping_criterion("entropy")
def device_copy(state):
    size = state.get_int64("Bytes")
    source, target = cupy.ones(size, cupy.uint8), cupy.empty(size, cupy.uint8)
    state.add_global_memory_reads(size)
    state.add_global_memory_writes(size)

    def launch(on):
        kind = cupy.cuda.runtime.memcpyDeviceToDevice
        cupy.cuda.runtime.memcpyAsync(target.data.ptr, source.data.ptr, size, kind, on.get_stream().addressof())

    state.exec(launch)
