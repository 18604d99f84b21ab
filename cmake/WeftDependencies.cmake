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
  llvm_map_components_to_libnames(llvm_libraries native passes runtimedyld)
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
