winnow_test(cli
            SOURCES command_test.cc document_test.cc results_test.cc roofline_test.cc
                    summary_test.cc values_test.cc workload_test.cc
            LIBRARIES winnow_client winnow_command_line)
