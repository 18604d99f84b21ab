weft_add_layer(Models
  SOURCES Config.cpp Generator.cpp Layouts.cpp Network.cpp Presets.cpp Pretrained.cpp
          PretrainedConfig.cpp PretrainedTables.cpp Trainer.cpp
  DEPENDS Checkpoint Data NN Optim Search
  LINK nlohmann_json::nlohmann_json)
