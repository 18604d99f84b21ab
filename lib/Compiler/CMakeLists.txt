weft_add_layer(Compiler MLIR
  SOURCES Compiler.cpp DiskCache.cpp Input.cpp Pipeline.cpp Probes.cpp Verifier.cpp
  DEPENDS Codegen Import Planning Reference Runtime)
