winnow_library(
  eval
  SOURCES advice.cc budget.cc built_in.cc csv.cc flag_values.cc intervals.cc json_report.cc
          metrics.cc notebook.cc policy_fields.cc prose.cc records.cc runner.cc scoring.cc
          settings.cc tables.cc text_report.cc user_data.cc
  PUBLIC winnow_client winnow_command_line absl::btree
  PRIVATE winnow_text absl::flat_hash_map absl::flat_hash_set absl::str_format
          nlohmann_json::nlohmann_json PkgConfig::utf8proc)
target_include_directories(winnow_eval SYSTEM PRIVATE ${BOOST_PARSER_INCLUDE_DIR})
set_target_properties(winnow_eval PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
# One has a heavy header, and the other sets an option of the JSON library.
set_source_files_properties(csv.cc records.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
