# What the tools share.

add_library(WeftCommandLine STATIC Arguments.cpp CommandLine.cpp Paths.cpp)
weft_configure_target(WeftCommandLine OFF)
target_include_directories(WeftCommandLine PUBLIC .)
target_link_libraries(WeftCommandLine PUBLIC WeftSupport absl::flags absl::flags_parse)
set_source_files_properties(CommandLine.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
