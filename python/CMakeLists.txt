# The extension module. In a build tree, python/ then holds the whole package.

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings/Arrays.cpp bindings/Calls.cpp bindings/Checkpoints.cpp bindings/Module.cpp
  bindings/Options.cpp bindings/Plans.cpp bindings/Programs.cpp)
target_link_libraries(_core PRIVATE Weft::weft)
target_compile_definitions(_core PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/weft)

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} weft/*.py weft/*.pyi)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/weft)
foreach(file IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()
