install_debian luajit lua5.1 lua5.2 lua5.3 lua5.4 liblua5.1-0-dev luarocks pkg-config lmod
if [[ ${suite:-} == slow ]]; then
  install_debian bubblewrap qemu-user g++-aarch64-linux-gnu googletest
  install_conda python39 python=3.9 pip
  install_conda manylinux gxx_linux-64=13 sysroot_linux-64=2.28
  install_conda environment-modules environment-modules
  [[ -e $GPUSHIM_TEST_TOOLS/k2/.complete ]] || {
    "$GPUSHIM_TEST_TOOLS/python39/bin/python" -m venv "$GPUSHIM_TEST_TOOLS/k2" &&
      "$GPUSHIM_TEST_TOOLS/k2/bin/pip" install -q k2==1.23.4 'numpy<2' && touch "$GPUSHIM_TEST_TOOLS/k2/.complete"
  } || echo "cannot install k2" >&2
fi
