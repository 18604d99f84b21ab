weft_add_layer(NN
  SOURCES Experts.cpp Functions.cpp Initializers.cpp Layers.cpp Lora.cpp Transformer.cpp Vision.cpp
  DEPENDS Trace)
