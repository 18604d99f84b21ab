find_package(GTest REQUIRED)

# Tests spend their time in the library, so they are compiled for speed of building.
add_compile_options(-O0)
weft_add_precompiled_header(WeftTestHeader ${PROJECT_SOURCE_DIR}/cmake/TestHeader.h
                            GTest::gmock)

# weft_add_unit_test(Name source...) builds build/test/NameTests from the sources
# in Name/, against the library as it is installed, and runs it as one CTest test.
function(weft_add_unit_test name)
  list(TRANSFORM ARGN PREPEND ${name}/)
  add_executable(${name}Tests ${ARGN})
  target_link_libraries(${name}Tests PRIVATE Weft::weft GTest::gmock GTest::gtest_main)
  target_include_directories(${name}Tests PRIVATE .)
  target_precompile_headers(${name}Tests REUSE_FROM WeftTestHeader)
  set_target_properties(${name}Tests PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name}Tests)
endfunction()

weft_add_unit_test(Compiler KernelTest.cpp RandomProgramTest.cpp)
weft_add_unit_test(Trace GradTest.cpp)
weft_add_unit_test(Models GptTest.cpp)
