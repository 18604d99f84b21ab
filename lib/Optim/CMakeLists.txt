weft_add_layer(Optim SOURCES Clipping.cpp Combinators.cpp Methods.cpp Muon.cpp Optimizer.cpp
               Schedule.cpp DEPENDS Trace)
