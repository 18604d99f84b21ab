weft_add_layer(Reference MLIR
  SOURCES Array.cpp ContractionOps.cpp Interpreter.cpp LayoutOps.cpp PointwiseOps.cpp
  DEPENDS Dialect)
