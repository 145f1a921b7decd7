# WandbLogger's Python script goes into the library as text, so that a program needs no file beside it.
set(wandb_script ${PROJECT_SOURCE_DIR}/src/loggers/wandb_child.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${wandb_script})
file(READ ${wandb_script} wandb_script_text)
file(CONFIGURE OUTPUT wandb_child.inc CONTENT "R\"python(@wandb_script_text@)python\"\n" @ONLY)
target_include_directories(fulgur_plain PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
