weft_add_layer(Models SOURCES Gpt.cpp GptTrainer.cpp DEPENDS Data NN Optim)
