weft_add_layer(Schedule
  SOURCES Balance.cpp ScheduleTable.cpp StageMap.cpp
  DEPENDS Sharding)
