install_conda libstdcxx --no-deps 'libstdcxx>=14'
for release in 12.1.105 12.4.127; do
  [[ -d $GPUSHIM_TEST_TOOLS/nvjitlink-$release/nvidia ]] ||
    python3 -m pip install -q --disable-pip-version-check --no-deps --target "$GPUSHIM_TEST_TOOLS/nvjitlink-$release" \
      "nvidia-nvjitlink-cu12==$release" || echo "cannot install nvJitLink $release" >&2
done
