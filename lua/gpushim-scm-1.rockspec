package = "gpushim"
version = "scm-1"
source = { url = "git+file://." }
description = {
  summary = "Survives CUDA start-up faults, and names the file behind kernel-image and allocator errors",
}
supported_platforms = { "linux" }
dependencies = { "lua >= 5.1" }

-- The rock brings its own command and core. It builds from this folder or from the one above.
build = {
  type = "command",
  build_command = [[
    cmake -S "`test -d csrc && echo . || echo ..`" -B build/luarocks -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON &&
    cmake --build build/luarocks --parallel "`nproc`"]],
  install = {
    bin = { gpushim = "build/luarocks/gpushim" },
    lua = {
      gpushim = "build/luarocks/lua/gpushim.lua",
      ["gpushim.command"] = "build/luarocks/lua/gpushim/command.lua",
    },
    lib = {
      ["gpushim.native"] = "build/luarocks/lua/gpushim/native.so",
      ["gpushim.libgpushim"] = "build/luarocks/libgpushim.so",
      ["gpushim.selftest.driver"] = "build/luarocks/selftest/libcuda.so.1",
      ["gpushim.selftest.allocator"] = "build/luarocks/selftest/libstand_in_malloc.so",
      ["gpushim.selftest.plugin"] = "build/luarocks/selftest/libfaulty_plugin.so",
      ["gpushim.selftest.program"] = "build/luarocks/selftest/faulty_program",
    },
  },
}
