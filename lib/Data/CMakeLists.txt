weft_add_layer(Data SOURCES Corpus.cpp DEPENDS Trace)
