find_package(GTest REQUIRED)

# weft_add_unit_test(Name [MLIR] SOURCES ... [DEPENDS Layer...] [LINK library...])
# builds build/test/NameTests and runs it as one CTest test.
function(weft_add_unit_test name)
  weft_add_tool(${name}Tests ${ARGN})
  target_link_libraries(${name}Tests PRIVATE GTest::gmock GTest::gtest_main)
  target_include_directories(${name}Tests PRIVATE ${PROJECT_SOURCE_DIR}/test)
  set_target_properties(${name}Tests PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test)
  add_test(NAME ${name} COMMAND ${name}Tests)
endfunction()

