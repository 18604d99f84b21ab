weft_add_layer(Data SOURCES Corpus.cpp SpanCorruption.cpp Tokens.cpp DEPENDS Trace)
