weft_add_layer(Support
  SOURCES Combiner.cpp Diagnostic.cpp DType.cpp File.cpp Half.cpp
          Safetensors.cpp Shape.cpp
  LINK nlohmann_json::nlohmann_json)
