weft_add_layer(Executable
  SOURCES Format.cpp HostCode.cpp HostFunction.cpp Playback.cpp Products.cpp Summary.cpp
          Target.cpp Timeline.cpp Validate.cpp
  DEPENDS Hardware Schedule
  LINK nlohmann_json::nlohmann_json)
