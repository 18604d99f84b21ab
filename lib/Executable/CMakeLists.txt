weft_add_layer(Executable
  SOURCES Format.cpp HostCode.cpp Report.cpp Summary.cpp Target.cpp
  DEPENDS Sharding
  LINK nlohmann_json::nlohmann_json)
