weft_add_layer(Executable
  SOURCES Format.cpp HostCode.cpp HtmlReport.cpp JsonReport.cpp Launches.cpp Plan.cpp
          Playback.cpp Prediction.cpp ScheduleChart.cpp
          Report.cpp Summary.cpp Tables.cpp Target.cpp Timeline.cpp Validate.cpp
          Ranking.cpp
  DEPENDS Sharding
  LINK nlohmann_json::nlohmann_json)
