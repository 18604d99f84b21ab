weft_add_layer(Data SOURCES Corpus.cpp Sniff.cpp SpanCorruption.cpp TokenFile.cpp Tokens.cpp
               DEPENDS Trace)
