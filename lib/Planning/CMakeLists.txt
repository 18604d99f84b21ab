weft_add_layer(Planning
  SOURCES Launches.cpp Plan.cpp Prediction.cpp Ranking.cpp
          Report/HtmlReport.cpp Report/JsonReport.cpp Report/ScheduleChart.cpp Report/Tables.cpp
          Report/TextReport.cpp
  DEPENDS Executable Hardware
  LINK nlohmann_json::nlohmann_json)
