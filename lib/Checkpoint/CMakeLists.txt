weft_add_layer(Checkpoint
  SOURCES Checkpoints.cpp Folder.cpp Index.cpp LoadWeights.cpp Reader.cpp Replacement.cpp
          SaveWeights.cpp WeightView.cpp Writer.cpp
  DEPENDS Trace
  LINK nlohmann_json::nlohmann_json Threads::Threads)
target_include_directories(WeftCheckpoint SYSTEM PRIVATE ${WEFT_XXHASH_INCLUDE})
