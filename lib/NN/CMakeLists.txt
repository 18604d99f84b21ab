weft_add_layer(NN SOURCES Functions.cpp Initializers.cpp Layers.cpp Lora.cpp Transformer.cpp
               DEPENDS Trace)
