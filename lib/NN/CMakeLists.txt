weft_add_layer(NN SOURCES Functions.cpp Initializers.cpp Layers.cpp DEPENDS Trace)
