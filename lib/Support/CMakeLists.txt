weft_add_layer(Support
  SOURCES Combiner.cpp Diagnostic.cpp DType.cpp Half.cpp Shape.cpp)
