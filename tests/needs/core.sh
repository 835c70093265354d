install_debian libgtest-dev binutils git luajit default-jdk-headless heaptrack valgrind python3 clang libclang-rt-dev \
  libjemalloc-dev libtcmalloc-minimal4 libmimalloc2.0 libtbbmalloc2
command -v julia >/dev/null || install_conda julia julia
export PATH=$PATH:$GPUSHIM_TEST_TOOLS/julia/bin
