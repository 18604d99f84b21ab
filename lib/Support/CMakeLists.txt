weft_add_layer(Support
  SOURCES Combiner.cpp Diagnostic.cpp DType.cpp File.cpp Float8.cpp Half.cpp Interruption.cpp
          Json.cpp Safetensors.cpp Shape.cpp SharedLibrary.cpp Strided.cpp
  LINK nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_source_files_properties(SharedLibrary.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS WEFT_CUDA_TOOLKIT="${WEFT_CUDA_TOOLKIT}")
