# conda-forge's LibTorch needs the C++ runtime that lies beside it, which may be newer than the compiler's own.
if(EXISTS ${TORCH_INSTALL_PREFIX}/lib/libstdc++.so.6)
  set_property(TARGET torch APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${TORCH_INSTALL_PREFIX}/lib/libstdc++.so.6)
endif()
