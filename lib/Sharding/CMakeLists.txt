weft_add_layer(Sharding
  SOURCES Axis.cpp Box.cpp FactorRule.cpp HaloPlan.cpp Mesh.cpp NamedRule.cpp PartitionSpec.cpp
          Reshard.cpp Rules.cpp Sharding.cpp
  DEPENDS Support)
