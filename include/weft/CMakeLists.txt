# Generates the dialect, its passes and their reference pages.

# weft_tablegen(Dir/Source.td [Dir/Output flag]...)
function(weft_tablegen source)
  set(LLVM_TARGET_DEFINITIONS ${source})
  while(ARGN)
    list(POP_FRONT ARGN output flag)
    get_filename_component(directory ${output} DIRECTORY)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${directory})
    tablegen(MLIR ${output} ${flag}
             EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/include)
  endwhile()
  set(TABLEGEN_OUTPUT ${TABLEGEN_OUTPUT} PARENT_SCOPE)
endfunction()

weft_tablegen(Dialect/Attributes.td
  Dialect/Dialect.h.inc -gen-dialect-decls
  Dialect/Dialect.cpp.inc -gen-dialect-defs
  Dialect/Enums.h.inc -gen-enum-decls
  Dialect/Enums.cpp.inc -gen-enum-defs
  Dialect/Attributes.h.inc -gen-attrdef-decls
  Dialect/Attributes.cpp.inc -gen-attrdef-defs)
weft_tablegen(Dialect/Interfaces.td
  Dialect/Interfaces.h.inc -gen-op-interface-decls
  Dialect/Interfaces.cpp.inc -gen-op-interface-defs)
weft_tablegen(Dialect/Ops.td
  Dialect/Ops.h.inc -gen-op-decls
  Dialect/Ops.cpp.inc -gen-op-defs
  Dialect/Ops.md -gen-op-doc)
weft_tablegen(Transforms/Passes.td
  Transforms/Passes.h.inc -gen-pass-decls
  Transforms/Passes.md -gen-pass-doc)

add_custom_target(WeftTableGen DEPENDS ${TABLEGEN_OUTPUT})
add_dependencies(WeftGenerated WeftTableGen)
