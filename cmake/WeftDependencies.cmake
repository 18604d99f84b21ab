# Finds the libraries that Weft is built on.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Weft needs MLIR 22, but ${MLIR_DIR} holds version "
                      "${LLVM_VERSION}. Set MLIR_DIR to MLIR 22's lib/cmake/mlir.")
endif()
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)

# The shared libraries link in a second; a static MLIR works too.
add_library(WeftMLIR INTERFACE)
target_include_directories(WeftMLIR SYSTEM INTERFACE
  ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
if(TARGET MLIR AND TARGET LLVM)
  target_link_libraries(WeftMLIR INTERFACE MLIR LLVM)
else()
  llvm_map_components_to_libnames(llvm_libraries native nvptx irreader linker passes
                                  runtimedyld)
  target_link_libraries(WeftMLIR INTERFACE ${MLIR_ALL_LIBS} ${llvm_libraries})
endif()
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(WeftMLIR INTERFACE -fno-rtti)
endif()

find_package(absl REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_package(Threads REQUIRED)

# oneDNN's own CMake package insists on OpenCL's, which the CPU does not need.
find_path(WEFT_DNNL_INCLUDE oneapi/dnnl/dnnl.h REQUIRED)
find_library(WEFT_DNNL_LIBRARY dnnl REQUIRED)
add_library(WeftOneDNN INTERFACE)
target_include_directories(WeftOneDNN SYSTEM INTERFACE ${WEFT_DNNL_INCLUDE})
target_link_libraries(WeftOneDNN INTERFACE ${WEFT_DNNL_LIBRARY})

# Used as a header alone.
find_path(WEFT_XXHASH_INCLUDE xxhash.h REQUIRED)

add_library(WeftMPI INTERFACE)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  target_link_libraries(WeftMPI INTERFACE MPI::MPI_CXX)
else()
  message(NOTICE "Weft is built for one process only: MPI was not found.")
endif()

# Only the headers are needed to build: the libraries are loaded at run time.
add_library(WeftCudaHeaders INTERFACE)
set(WEFT_HAS_CUDA OFF)
if(WEFT_CUDA)
  find_path(WEFT_CUDA_TOOLKIT nvvm/libdevice/libdevice.10.bc
            HINTS ENV CUDA_HOME PATHS /usr/local/cuda /opt/cuda)
  # conda keeps the headers under targets.
  find_path(WEFT_CUDA_INCLUDE nvrtc.h NO_DEFAULT_PATH PATHS ${WEFT_CUDA_TOOLKIT}/include
            ${WEFT_CUDA_TOOLKIT}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
  find_path(WEFT_NCCL_INCLUDE nccl.h
            HINTS ${WEFT_CUDA_TOOLKIT}/include ${WEFT_CUDA_TOOLKIT}/../nccl/include)
  set(cuda_version 0)
  if(WEFT_NCCL_INCLUDE AND EXISTS ${WEFT_CUDA_INCLUDE}/cuda.h
     AND EXISTS ${WEFT_CUDA_INCLUDE}/cublasLt.h)
    file(STRINGS ${WEFT_CUDA_INCLUDE}/cuda.h line REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" cuda_version "${line}")
  endif()
  if(cuda_version GREATER_EQUAL 13000)
    set(WEFT_HAS_CUDA ON)
    target_include_directories(WeftCudaHeaders SYSTEM INTERFACE
                               ${WEFT_CUDA_INCLUDE} ${WEFT_NCCL_INCLUDE})
  elseif(cuda_version GREATER 0)
    math(EXPR major "${cuda_version} / 1000")
    message(NOTICE "Weft is built for CPUs only: it needs CUDA 13, but ${WEFT_CUDA_TOOLKIT} "
                   "is CUDA ${major}. CUDA_HOME can name another toolkit.")
  else()
    message(NOTICE "Weft is built for CPUs only: the CUDA toolkit, with NVRTC, "
                   "cuBLASLt and NCCL, was not found. CUDA_HOME can name it.")
  endif()
endif()
