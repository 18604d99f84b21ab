weft_add_layer(Models SOURCES Config.cpp Presets.cpp Trainer.cpp DEPENDS Data NN Optim)
