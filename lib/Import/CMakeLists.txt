weft_add_layer(Import MLIR
  SOURCES Annotations.cpp Collectives.cpp Complex.cpp CustomCalls.cpp Elementwise.cpp Functions.cpp
          Importer.cpp Layout.cpp Lookups.cpp Loops.cpp Meshes.cpp PerDevice.cpp Ports.cpp
          Products.cpp RandomBits.cpp Reductions.cpp Sorting.cpp SourceOp.cpp StableHlo.cpp
          Survey.cpp Syntax.cpp
  DEPENDS Dialect)
