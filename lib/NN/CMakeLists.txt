weft_add_layer(NN SOURCES Functions.cpp Initializers.cpp Layers.cpp Transformer.cpp
               DEPENDS Trace)
