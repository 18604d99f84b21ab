weft_add_layer(Executable
  SOURCES Format.cpp HostCode.cpp Summary.cpp
  DEPENDS Sharding)
