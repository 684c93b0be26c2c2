winnow_test(cache SOURCES cell_table_test.cc LIBRARIES winnow_cache)
