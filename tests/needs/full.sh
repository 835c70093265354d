# What `tests/run --full` needs besides.

install_debian clang libclang-rt-dev default-jdk-headless heaptrack valgrind python3 openmpi-bin musl-tools \
  libc6-dev-i386 lib32gcc-12-dev lua5.1 lua5.2 lua5.3 lua5.4 liblua5.1-0-dev luarocks pkg-config lmod
command -v rustc >/dev/null || install_debian rustc
python3 -m pip install -q build ipython 'scikit-build-core>=1.1,<2' 'setuptools>=64'

command -v julia >/dev/null || install_conda julia julia
export PATH=$PATH:$GPUSHIM_TEST_TOOLS/julia/bin

install_conda libstdcxx --no-deps 'libstdcxx>=14'
install_conda gcc-13 gxx_linux-64=13
install_conda python-3.14 python=3.14
install_cuobjdump
install_conda nvcc-12.0 --no-deps cuda-nvcc-tools=12.0.76 cuda-nvcc-impl=12.0.76 cuda-nvcc-dev_linux-64=12.0.76 \
  cuda-cudart-dev_linux-64=12.0.107 cuda-cudart-static_linux-64=12.0.107 cuda-cudart_linux-64=12.0.107
for release in 12.1.105 12.4.127; do install_wheels "nvjitlink-$release" "nvidia-nvjitlink-cu12==$release" || true; done

[[ -n ${CI:-} ]] || source tests/needs/old_driver.sh  # only the GPU tests use it
source tests/needs/old_runtimes.sh
source tests/needs/newest_toolkit.sh
