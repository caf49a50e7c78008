// Evaluates a polynomial at many points, as an NVBench program with a type, a string and an integer axis.
#include <nvbench/nvbench.cuh>

constexpr int degree = 1000;

template <typename T, int Unroll>
__global__ void horner(T *points, nvbench::int64_t count)
{
  const auto i = blockIdx.x * nvbench::int64_t{blockDim.x} + threadIdx.x;
  if (i >= count)
  {
    return;
  }
  const T x = points[i];
  T sum     = 1;
#pragma unroll Unroll
  for (int power = 0; power < degree; ++power)
  {
    sum = sum * x + T(0.5);
  }
  points[i] = sum * x;
}

template <typename T>
void polynomial(nvbench::state &state, nvbench::type_list<T>)
{
  const auto count  = state.get_int64("Points");
  const auto kernel = state.get_string("Loop") == "unrolled" ? horner<T, 10> : horner<T, 1>;
  T *points         = nullptr;
  NVBENCH_CUDA_CALL(cudaMalloc(&points, count * sizeof(T)));
  NVBENCH_CUDA_CALL(cudaMemset(points, 0, count * sizeof(T)));
  state.add_element_count(count);
  state.exec([&](nvbench::launch &launch) { kernel<<<(count + 255) / 256, 256, 0, launch.get_stream()>>>(points, count); });
  NVBENCH_CUDA_CALL(cudaFree(points));
}

using types = nvbench::type_list<nvbench::float32_t, nvbench::float64_t>;
NVBENCH_BENCH_TYPES(polynomial, NVBENCH_TYPE_AXES(types))
  .set_type_axes_names({"T"})
  .add_string_axis("Loop", {"plain", "unrolled"})
  .add_int64_power_of_two_axis("Points", {22, 24});
