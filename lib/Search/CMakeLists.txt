weft_add_layer(Search
  SOURCES LayoutBounds.cpp LayoutSearch.cpp LayoutSpace.cpp
  DEPENDS Trace
  LINK Threads::Threads)
