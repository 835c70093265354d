# Fixtures from the newest nvcc on PyPI, whichever that is. The folder is small and can be copied to a machine without
# a network. Delete it and nvcc-newest to try a later release.
build_with_newest_toolkit() (
  out=$GPUSHIM_TEST_TOOLS/newest-builds toolkit=$GPUSHIM_TEST_TOOLS/nvcc-newest/nvidia/cu13 from=$PWD/tests/fixtures
  complete=$out/.complete${CI:+-for-ci}
  [[ $complete -nt tests/needs/newest_toolkit.sh && $complete -nt $from/answer.cu && $complete -nt $from/workout.cu ]] &&
    exit
  release=$(python3 -m pip index versions nvidia-cuda-nvcc 2>/dev/null | sed -n '1s/.*(\([0-9]*\.[0-9]*\).*/\1/p')
  install_wheels nvcc-newest nvidia-{cuda-nvcc,cuda-crt,nvvm,cuda-runtime,cuda-tileiras}"==$release.*" nvidia-cuda-cccl || exit
  ln -sfn lib "$toolkit/lib64" && mkdir -p "$out" && cd "$out" || exit
  nvcc() { "$toolkit/bin/nvcc" "$@" || exit; }
  for_gpu_tests() { [[ -n ${CI:-} ]] || "$@"; }
  both=(-gencode=arch=compute_{80\,code=sm_80,90\,code=sm_90})
  ptx=-gencode=arch=compute_80,code=compute_80
  kernel=("$from/kernel.cu" -DKERNEL=store)
  nvcc "${kernel[@]}" -fatbin "${both[@]}" -o plain.fatbin
  nvcc "${kernel[@]}" -fatbin "${both[@]}" --concat -o concatenated.fatbin
  nvcc "${kernel[@]}" -fatbin "${both[@]}" "$ptx" --concat -o concatenated_with_ptx.fatbin
  nvcc "${kernel[@]}" -fatbin "$ptx" -o ptx.fatbin
  nvcc "${kernel[@]}" -ptx "$ptx" -o k.ptx
  nvcc "${kernel[@]}" -c -rdc=true "$ptx" -o ptx.o
  nvcc "${kernel[@]}" -cubin -arch=sm_107 -o sm_107.cubin
  nvcc "$from/tile_kernel.cu" -std=c++20 --enable-tile --tilefatbin "$ptx" -o tile.fatbin
  nvcc "$from/tile_kernel.cu" -std=c++20 --enable-tile --tilebc -arch=sm_80 -o tile.bc
  nvcc "$from/answer.cu" "${both[@]}" -Xlinker=-s -o answer
  nvcc "$from/answer.cu" "${both[@]}" --concat -Xlinker=-s -o answer-concatenated
  nvcc "$from/workout.cu" -ptx "$ptx" -o workout.ptx
  linked=("$from/workout.cu" "$from/kernel.cu" -rdc=true -DLINKED -DTWICE -DLIBRARY -shared -Xcompiler=-fPIC -Xlinker=-s)
  # Each of these twice: as PTX alone, for healing, and native, for the right answers.
  for form in ptx native; do
    [[ $form == ptx ]] && code=("$ptx") || code=(-arch=sm_90)
    for_gpu_tests nvcc "$from/workout.cu" "${code[@]}" -DLIBRARY -c -Xcompiler=-fPIC -o "workout-$form.o"
    for_gpu_tests nvcc "$from/workout.cu" "${code[@]}" -Xlinker=-s -o "workout-$form"
    nvcc "${linked[@]}" "${code[@]}" -cudadevrt none -o "liblinked-$form.so"
  done
  for_gpu_tests nvcc "${linked[@]}" "$ptx" -o liblinked-devrt.so
  touch "$complete"
)
build_with_newest_toolkit || echo "cannot build the fixtures of the newest CUDA toolkit" >&2
