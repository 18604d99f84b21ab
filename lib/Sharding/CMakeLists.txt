weft_add_layer(Sharding
  SOURCES Axis.cpp FactorRule.cpp Mesh.cpp PartitionSpec.cpp Reshard.cpp
          Rules.cpp Sharding.cpp
  DEPENDS Support)
