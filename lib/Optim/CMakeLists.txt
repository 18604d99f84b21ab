weft_add_layer(Optim SOURCES Clipping.cpp Optimizer.cpp Schedule.cpp DEPENDS Trace)
