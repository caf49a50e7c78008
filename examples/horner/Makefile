# Builds against the copy of NVBench inside the cuda-bench wheel.
PYTHON ?= python3
NVBENCH := $(shell $(PYTHON) -c "import cuda.bench; print(cuda.bench.get_nvbench_prefix())")

build/horner: horner.cu
	mkdir -p build
	nvcc -O3 -std=c++17 -arch=native -I$(NVBENCH)/include $< -o $@ \
	  -L$(NVBENCH)/lib -lnvbench_main -lnvbench -lcuda -Xlinker -rpath=$(NVBENCH)/lib
