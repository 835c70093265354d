# What `cmake --install` puts in a prefix. Each file finds the others by relative paths, so the prefix can be moved.

include(CMakePackageConfigHelpers)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/gpushim")
file(RELATIVE_PATH library_to_headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")

# The command.
install(TARGETS gpushim_command RUNTIME)
install(TARGETS ${selftest_targets} DESTINATION "${CMAKE_INSTALL_LIBDIR}/gpushim/selftest")

# Python. Its package links to the prefix's own core and command.
if(GPUSHIM_PYTHON)
  set(site "${CMAKE_INSTALL_LIBDIR}/gpushim/python")
  set(full_site "${CMAKE_INSTALL_FULL_LIBDIR}/gpushim/python")
  install(DIRECTORY python/gpushim DESTINATION "${site}" FILES_MATCHING REGEX "\\.pyi?$|py\\.typed$"
          REGEX "__pycache__|/lib$|/bin$" EXCLUDE)
  install(FILES python/pytest_gpushim.py DESTINATION "${site}")
  install(TARGETS _core _tools DESTINATION "${site}/gpushim")
  file(RELATIVE_PATH to_bin "${full_site}/gpushim/bin" "${CMAKE_INSTALL_FULL_BINDIR}")
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/links/bin" "${PROJECT_BINARY_DIR}/links/lib")
  file(CREATE_LINK "${to_bin}/gpushim" "${PROJECT_BINARY_DIR}/links/bin/gpushim" SYMBOLIC)
  file(CREATE_LINK ../../../../libgpushim.so "${PROJECT_BINARY_DIR}/links/lib/libgpushim.so" SYMBOLIC)
  install(DIRECTORY "${PROJECT_BINARY_DIR}/links/" DESTINATION "${site}/gpushim")
  file(RELATIVE_PATH bin_to_python_package "${CMAKE_INSTALL_FULL_BINDIR}" "${full_site}")
  configure_file(packaging/gpushim-python.in gpushim-python @ONLY)
  install(PROGRAMS "${PROJECT_BINARY_DIR}/gpushim-python" TYPE BIN)
endif()

# C and C++.
install(TARGETS gpushim EXPORT gpushim LIBRARY INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES csrc/include/gpushim.h TYPE INCLUDE)
install(EXPORT gpushim NAMESPACE gpushim:: FILE gpushimConfig.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(gpushimConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(packaging/gpushim.pc.in gpushim.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/gpushimConfigVersion.cmake" DESTINATION "${package_folder}")
install(FILES "${PROJECT_BINARY_DIR}/gpushim.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

# Lua. One binary serves every release, and needs no Lua to build.
add_library(gpushim_lua MODULE lua/native.cpp)
target_link_libraries(gpushim_lua PRIVATE gpushim)
gpushim_self_contained(gpushim_lua)
set_target_properties(gpushim_lua PROPERTIES PREFIX "" OUTPUT_NAME native LIBRARY_OUTPUT_DIRECTORY lua/gpushim
                                             INSTALL_RPATH "$ORIGIN;$ORIGIN/../..")  # a rock; a prefix
foreach(file gpushim.lua gpushim/command.lua)
  configure_file(lua/${file} lua/${file} COPYONLY)
endforeach()
install(TARGETS gpushim_lua LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/lua/gpushim")
install(DIRECTORY lua DESTINATION "${CMAKE_INSTALL_DATADIR}" FILES_MATCHING PATTERN "*.lua")

# Julia.
install(DIRECTORY julia/src julia/test DESTINATION share/julia/GPUShim)
install(FILES julia/Project.toml DESTINATION share/julia/GPUShim)

# Environment Modules and Lmod.
configure_file(packaging/modulefile.in modulefile @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/modulefile" DESTINATION share/modulefiles/gpushim RENAME "${PROJECT_VERSION}")
