weft_add_layer(Import MLIR
  SOURCES Annotations.cpp Elementwise.cpp Functions.cpp Importer.cpp Layout.cpp Lookups.cpp Loops.cpp
          PerDevice.cpp Reductions.cpp Sorting.cpp SourceOp.cpp StableHlo.cpp Syntax.cpp
  DEPENDS Dialect)
