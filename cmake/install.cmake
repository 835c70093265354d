# What `cmake --install` puts in a prefix. Each file finds the others by relative paths, so the prefix can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/gpushim")
file(RELATIVE_PATH library_to_headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")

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
configure_file(lua/gpushim.lua lua/gpushim.lua COPYONLY)
install(TARGETS gpushim_lua LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/lua/gpushim")
install(FILES lua/gpushim.lua DESTINATION "${CMAKE_INSTALL_DATADIR}/lua")

# Julia.
install(DIRECTORY julia/src julia/test DESTINATION share/julia/GPUShim)
install(FILES julia/Project.toml DESTINATION share/julia/GPUShim)

# Environment Modules and Lmod.
configure_file(packaging/modulefile.in modulefile @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/modulefile" DESTINATION share/modulefiles/gpushim RENAME "${PROJECT_VERSION}")
