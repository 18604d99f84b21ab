weft_add_layer(Analysis MLIR
  SOURCES BatchDims.cpp Materialization.cpp OpCosts.cpp OpOrder.cpp
  DEPENDS Dialect)
