# Instruments all of winnow's own code with the sanitizers in WINNOW_SANITIZE.
add_compile_options(-fsanitize=${WINNOW_SANITIZE} -fno-sanitize-recover=all
                    "SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/plain_libraries.h")
add_link_options(-fsanitize=${WINNOW_SANITIZE})
