cmake_minimum_required(VERSION 3.25)
project(Weft VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A sharded tensor compiler")

option(WEFT_BUILD_TESTS "Build Weft's tests" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_CUDA "Build the CUDA back end, if the toolkit is there" ON)
option(WEFT_WERROR "Treat the compiler's warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(WeftToolchain)
include(WeftDependencies)
include(WeftLayers)

add_subdirectory(include/weft)
add_subdirectory(lib)
add_subdirectory(tools)
# tools/gpu-check needs these programs, and none of the other tests.
add_subdirectory(test/GpuCheck)
include(WeftInstall)
if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
