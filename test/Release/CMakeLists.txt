# Builds the examples of Weft 0.1 against an installed Weft. Never edit examples/ or
# headers.txt: they stand for users' programs.

cmake_minimum_required(VERSION 3.25)
project(WeftRelease LANGUAGES CXX)
find_package(Weft REQUIRED)
set(EXAMPLES ${PROJECT_SOURCE_DIR}/examples CACHE PATH "Other examples to build instead")
add_subdirectory(${EXAMPLES} examples)

# The examples share a precompiled weft.h, which is most of what each would compile.
file(WRITE ${CMAKE_BINARY_DIR}/empty.cpp "")
add_library(precompiled OBJECT ${CMAKE_BINARY_DIR}/empty.cpp)
target_link_libraries(precompiled PRIVATE Weft::weft)
target_precompile_headers(precompiled PRIVATE <weft/weft.h>)
get_directory_property(examples DIRECTORY ${EXAMPLES} BUILDSYSTEM_TARGETS)
foreach(example IN LISTS examples ITEMS starter)
  target_precompile_headers(${example} REUSE_FROM precompiled)
endforeach()
