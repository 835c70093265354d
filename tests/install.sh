# Sourced by tests/run and .ci/run. What cannot be installed is left out, and the tests that need it skip by name.

# Set this to share one set of tools among checkouts.
export GPUSHIM_TEST_TOOLS=${GPUSHIM_TEST_TOOLS:-$PWD/build/tools}

install_debian() {
  command -v apt-get >/dev/null || return 0
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo -n)
  "${sudo[@]}" apt-get update -qq || true
  # One by one, so that a package which this distribution lacks does not hold up the others.
  for package in "${missing[@]}"; do
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package" \
      >/dev/null || echo "cannot install $package" >&2
  done
}

# install_conda NAME ARGUMENTS...: makes $GPUSHIM_TEST_TOOLS/NAME from conda-forge.
install_conda() {
  local prefix=$GPUSHIM_TEST_TOOLS/$1 conda
  [[ -e $prefix/.complete ]] && return 0
  conda=$(command -v micromamba || command -v mamba || command -v conda) &&
    rm -rf "$prefix" &&
    CONDA_OVERRIDE_CUDA=13.0 "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge "${@:2}" &&
    touch "$prefix/.complete" || echo "cannot install $1 from conda-forge" >&2
}

install_python_tools() {
  [[ -x $GPUSHIM_TEST_TOOLS/python/bin/pip ]] || python3 -m venv "$GPUSHIM_TEST_TOOLS/python"
  export PATH=$GPUSHIM_TEST_TOOLS/python/bin:$PATH
  python3 -m pip install -q --disable-pip-version-check -r tests/requirements.txt
}

# The GPU tests use the frameworks of the Python at hand, so its own environment is left as it is.
borrow_python_tools() {
  export PATH=$GPUSHIM_TEST_TOOLS/borrowed/bin:$PATH PYTHONPATH=$GPUSHIM_TEST_TOOLS/borrowed
  python3 -c 'import pybind11, pytest' 2>/dev/null && command -v cmake >/dev/null && command -v ninja >/dev/null ||
    python3 -m pip install -q --target "$GPUSHIM_TEST_TOOLS/borrowed" pybind11 pytest cmake ninja
}

install_test_programs() {
  local needs
  for needs in tests/needs/*.sh; do source "$needs"; done
}
