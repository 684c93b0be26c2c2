# Instruments all of winnow's own code with the sanitizers in WINNOW_SANITIZE.
add_compile_options(-fsanitize=${WINNOW_SANITIZE} -fno-sanitize-recover=all
                    "SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/plain_libraries.h")
# With these GCC cannot compile Abseil's hash tables. A null pointer still ends in a report.
add_compile_options(-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
add_link_options(-fsanitize=${WINNOW_SANITIZE})
