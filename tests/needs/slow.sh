# What `tests/run --slow` needs besides all that the other suites do.

install_debian bubblewrap qemu-user googletest g++-aarch64-linux-gnu
install_debian slurmctld slurmd slurm-client munge iproute2 logrotate prometheus-node-exporter
install_conda python39 python=3.9 pip
for release in 3.9 3.10 3.11 3.12 3.13; do install_conda "python-$release" "python=$release"; done
for release in 3.13 3.14; do install_conda "python-${release}t" "python-freethreading=$release"; done
install_conda manylinux gxx_linux-64=13 sysroot_linux-64=2.28
install_conda environment-modules environment-modules
install_conda stub-12.4 --no-deps cuda-driver-dev_linux-64=12.4.127

make_k2_environment() {
  "$GPUSHIM_TEST_TOOLS/python39/bin/python" -m venv "$1" && "$1/bin/pip" install -q k2==1.23.4 'numpy<2'
}
install_once k2 make_k2_environment || true
install_once k2-wheel python3 -m pip download -q k2==1.23.4 --no-deps --only-binary :all: --python-version 3.9 --dest ||
  true
install_wheels cuda-12.8 nvidia-cublas-cu12==12.8.4.1 nvidia-cusparse-cu12==12.5.8.93 nvidia-nvjitlink-cu12==12.8.93 ||
  true

# For the GPU tests: one small fatbin of vLLM's, which has only PTX 9.2 for an H100.
take_released_fatbin() {
  python3 -m pip install -q --no-deps --no-compile --target "$1/wheel" vllm==0.35.0 &&
    python3 tests/needs/released_fatbin.py "$1/wheel/vllm/_C_stable_libtorch.abi3.so" gptq_marlin_repack >"$1/marlin.fatbin" &&
    rm -r "$1/wheel"
}
install_once released take_released_fatbin || true
