# How layers, their precompiled headers and tools are declared.

set(WEFT_ABSL absl::status absl::statusor absl::strings absl::str_format
    absl::cord absl::span absl::inlined_vector absl::flat_hash_map absl::function_ref)

# weft_add_precompiled_header(name header libraries...)
function(weft_add_precompiled_header name header)
  set(source ${PROJECT_BINARY_DIR}/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "")
  add_library(${name} OBJECT ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PRIVATE ${WEFT_ABSL} ${ARGN})
  target_precompile_headers(${name} PRIVATE ${header})
endfunction()

# Compiles `target` against MLIR. Passes spend their time inside the MLIR
# library, so optimizing them harder would only slow the build.
function(weft_use_mlir target)
  target_link_libraries(${target} PRIVATE WeftMLIR)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  add_dependencies(${target} WeftGenerated)
endfunction()

weft_add_precompiled_header(WeftPlainHeader ${PROJECT_SOURCE_DIR}/cmake/PlainHeader.h)
weft_add_precompiled_header(WeftMLIRHeader ${PROJECT_SOURCE_DIR}/cmake/MLIRHeader.h)
add_custom_target(WeftGenerated)
weft_use_mlir(WeftMLIRHeader)

function(weft_configure_target target uses_mlir)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PUBLIC ${WEFT_ABSL})
  if(uses_mlir)
    weft_use_mlir(${target})
    target_precompile_headers(${target} REUSE_FROM WeftMLIRHeader)
  else()
    target_precompile_headers(${target} REUSE_FROM WeftPlainHeader)
  endif()
endfunction()

# weft_add_layer(Name [MLIR] SOURCES ... [DEPENDS Layer...] [LINK library...])
# declares the static library WeftName.
function(weft_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "MLIR" "" "SOURCES;DEPENDS;LINK")
  list(TRANSFORM ARG_DEPENDS PREPEND Weft)
  add_library(Weft${name} STATIC ${ARG_SOURCES})
  weft_configure_target(Weft${name} ${ARG_MLIR})
  target_include_directories(Weft${name} PRIVATE .)
  target_link_libraries(Weft${name} PUBLIC ${ARG_DEPENDS} PRIVATE ${ARG_LINK})
  set_property(GLOBAL APPEND PROPERTY WEFT_LAYERS Weft${name})
endfunction()

# weft_add_entries(target folder) adds each .cpp file in `folder` to the target, and lists
# them in Entries.inc. PrefixSum.cpp gives WEFT_ENTRY(PrefixSum, "weft.prefix_sum"). So a
# new library op edits no table.
function(weft_add_entries target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  set(entries "")
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM stem)
    string(REGEX REPLACE "([a-z0-9])([A-Z])" "\\1_\\2" name ${stem})
    string(TOLOWER ${name} name)
    string(APPEND entries "WEFT_ENTRY(${stem}, \"weft.${name}\")\n")
  endforeach()
  file(CONFIGURE OUTPUT ${target}/Entries.inc CONTENT "@entries@" @ONLY)
  target_sources(${target} PRIVATE ${sources})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target})
endfunction()

# weft_add_tool(name [MLIR] SOURCES ... [DEPENDS Layer...] [LINK library...])
function(weft_add_tool name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "MLIR" "" "SOURCES;DEPENDS;LINK")
  list(TRANSFORM ARG_DEPENDS PREPEND Weft)
  add_executable(${name} ${ARG_SOURCES})
  weft_configure_target(${name} ${ARG_MLIR})
  # In a wheel, tools share the library's code, unless they need the MLIR that it hides.
  if(SKBUILD AND NOT ARG_MLIR)
    target_link_libraries(${name} PRIVATE weft)
  endif()
  target_link_libraries(${name} PRIVATE ${ARG_DEPENDS} ${ARG_LINK})
endfunction()
