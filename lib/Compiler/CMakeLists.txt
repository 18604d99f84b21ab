weft_add_layer(Compiler MLIR
  SOURCES Compiler.cpp Pipeline.cpp
  DEPENDS Codegen Reference)
