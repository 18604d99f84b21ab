weft_add_layer(Executable
  SOURCES Format.cpp HostCode.cpp HtmlReport.cpp JsonReport.cpp Plan.cpp Prediction.cpp
          Report.cpp Summary.cpp Tables.cpp Target.cpp Timeline.cpp Validate.cpp
  DEPENDS Sharding
  LINK nlohmann_json::nlohmann_json)
