weft_add_layer(Hardware
  SOURCES CostModel.cpp DeviceAssignment.cpp Topology.cpp TopologyFile.cpp
  DEPENDS Sharding
  LINK nlohmann_json::nlohmann_json)
