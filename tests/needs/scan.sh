install_debian libzstd1 liblz4-1
install_conda cuobjdump-13 --no-deps cuda-cuobjdump=13.2.51

if [[ ${suite:-} == slow ]]; then
  install_debian clang libclang-rt-dev
  install_wheels() {
    [[ -e $GPUSHIM_TEST_TOOLS/$1/.complete ]] || {
      python3 -m pip "${@:2}" "$GPUSHIM_TEST_TOOLS/$1" -q --disable-pip-version-check && touch "$GPUSHIM_TEST_TOOLS/$1/.complete"
    } || echo "cannot install $1" >&2
  }
  install_wheels k2-wheel download k2==1.23.4 --no-deps --only-binary :all: --python-version 3.9 --dest
  install_wheels cuda-12.8 install nvidia-cublas-cu12==12.8.4.1 nvidia-cusparse-cu12==12.5.8.93 \
    nvidia-nvjitlink-cu12==12.8.93 --target
fi
