weft_add_layer(Compiler MLIR
  SOURCES Compiler.cpp DiskCache.cpp Pipeline.cpp Probes.cpp Verifier.cpp
  DEPENDS Codegen Reference Runtime)
