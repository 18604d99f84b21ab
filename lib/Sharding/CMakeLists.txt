weft_add_layer(Sharding
  SOURCES Axis.cpp Box.cpp FactorRule.cpp Mesh.cpp PartitionSpec.cpp Reshard.cpp
          Rules.cpp Sharding.cpp Balance.cpp StageMap.cpp Timetable.cpp Topology.cpp TopologyFile.cpp Window.cpp Wiring.cpp
  DEPENDS Support
  LINK nlohmann_json::nlohmann_json)
