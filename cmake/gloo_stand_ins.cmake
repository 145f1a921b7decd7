# Writes the headers that ProcessGroupGloo.hpp asks for into the folder FULGUR_GLOO_STAND_INS. It also runs as a script.
foreach(header IN ITEMS algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT ${FULGUR_GLOO_STAND_INS}/gloo/${header}.h CONTENT "#include \"libtorch/gloo_names.h\"\n")
endforeach()
