# Sourced by tests/run and .ci/lint. What cannot be installed is left out, and the tests that need it skip by name.

# Set this to share one set of tools among checkouts.
export GPUSHIM_TEST_TOOLS=${GPUSHIM_TEST_TOOLS:-$PWD/build/tools}
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

install_debian() {
  command -v apt-get >/dev/null || return 0
  local package missing=() sudo=()
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo -n)
  "${sudo[@]}" apt-get update -qq || true
  local install=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends)
  "${install[@]}" "${missing[@]}" &>/dev/null && return
  # One by one, so that a package which this distribution lacks does not hold up the others.
  for package in "${missing[@]}"; do
    "${install[@]}" "$package" >/dev/null || echo "cannot install $package" >&2
  done
}

# For those that are not installed: unpacks them among the tools, which needs no root, and puts them on the paths.
unpack_debian() {
  command -v apt-get >/dev/null || return 0
  local root=$GPUSHIM_TEST_TOOLS/debian package missing=() libraries
  for package; do
    is_installed "$package" || [[ -d $root/usr/share/doc/$package ]] || missing+=("$package")
  done
  if ((${#missing[@]})); then (
    mkdir -p "$root/apt/lists/partial" && cd "$root/apt" || exit
    # The system's package lists may be absent or stale, and only root can renew them.
    own_lists=(-o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)")
    apt-get "${own_lists[@]}" -qq update 2>/dev/null
    for package in "${missing[@]}"; do
      apt-get "${own_lists[@]}" -qq download "$package" && dpkg -x "$package"_*.deb "$root" ||
        echo "cannot unpack $package" >&2
    done
    rm -rf "$root/apt"
  ) || true; fi
  [[ -d $root/usr ]] || return 0
  libraries=$root/usr/lib/$(g++ -print-multiarch)
  export PATH=$PATH:$root/usr/bin CMAKE_PREFIX_PATH=$root/usr${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export LIBRARY_PATH=$libraries${LIBRARY_PATH:+:$LIBRARY_PATH}
  export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# install_once NAME COMMAND...: runs the command with $GPUSHIM_TEST_TOOLS/NAME as its last argument, unless it has worked
# before.
install_once() {
  local folder=$GPUSHIM_TEST_TOOLS/$1
  [[ -e $folder/.complete ]] || { rm -rf "$folder" && "${@:2}" "$folder" && touch "$folder/.complete"; } ||
    { echo "cannot install $1" >&2 && false; }
}

install_wheels() { install_once "$1" python3 -m pip install -q --no-deps --no-compile "${@:2}" --target; }

install_conda() {
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || conda=conda
  CONDA_OVERRIDE_CUDA=13.0 install_once "$1" "$conda" create -y -q --override-channels -c conda-forge "${@:2}" -p || true
}

install_cuobjdump() { install_conda cuobjdump-13 --no-deps cuda-cuobjdump=13.2.51; }

install_python_tools() {
  [[ -x $GPUSHIM_TEST_TOOLS/python/bin/pip ]] || python3 -m venv "$GPUSHIM_TEST_TOOLS/python"
  export PATH=$GPUSHIM_TEST_TOOLS/python/bin:$PATH
  python3 -m pip install -q -r tests/requirements.txt
  cmake --list-presets >/dev/null 2>&1 || python3 -m pip install -q cmake
}

# The GPU tests use the frameworks of the Python at hand, so its own environment is left as it is.
borrow_python_tools() {
  export PATH=$GPUSHIM_TEST_TOOLS/borrowed/bin:$PATH PYTHONPATH=$GPUSHIM_TEST_TOOLS/borrowed
  python3 -c 'import pybind11, pytest' 2>/dev/null && command -v cmake >/dev/null && command -v ninja >/dev/null ||
    python3 -m pip install -q --target "$GPUSHIM_TEST_TOOLS/borrowed" pybind11 pytest cmake ninja
}
