# The language level, warnings and compiler cache that every target shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  if(PROJECT_IS_TOP_LEVEL)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  else()
    # The enclosing project's build type is its own to choose.
    add_compile_options(-O2 -DNDEBUG)
  endif()
endif()

include(CheckCXXSourceCompiles)
check_cxx_source_compiles("
  #include <source_location>
  int main() { return std::source_location::current().line(); }"
  WEFT_HAS_SOURCE_LOCATION)
if(NOT WEFT_HAS_SOURCE_LOCATION)
  unset(WEFT_HAS_SOURCE_LOCATION CACHE)
  message(FATAL_ERROR
    "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} lacks "
    "std::source_location, which Weft needs to point errors at your line. Use "
    "clang 16 or GCC 12 or newer, for example -DCMAKE_CXX_COMPILER=clang++-22.")
endif()

add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -Wno-missing-field-initializers
                    -fno-semantic-interposition)
# For tools too: with -fPIE they could not share the precompiled headers.
add_compile_options(-fPIC)
# The cache of executables tells builds apart by this.
add_link_options(LINKER:--build-id)
if(WEFT_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  # A timestamp in a precompiled header would defeat ccache.
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
else()
  # GCC reports these falsely, inside Abseil and its own intrinsics.
  add_compile_options(-Wno-maybe-uninitialized -Wno-uninitialized)
endif()

find_program(WEFT_CCACHE ccache)
if(WEFT_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${WEFT_CCACHE})
endif()
