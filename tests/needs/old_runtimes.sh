# Programs for the GPU tests, under CUDA runtimes 11.8 and 12.0, built by the nvcc that full.sh installs. The folder
# is small and can be copied to a machine without a network. conda-forge has no nvcc 11, but 12.0's code links with
# that runtime.
build_for_old_runtimes() (
  out=$GPUSHIM_TEST_TOOLS/old-runtimes wheel=$GPUSHIM_TEST_TOOLS/cudart-11.8 toolkit=$GPUSHIM_TEST_TOOLS/nvcc-12.0
  [[ -e $out/.complete && -z $(find tests/fixtures/{answer,workout,faults}.cu -newer "$out/.complete") ]] && exit
  mkdir -p "$out"
  python3 -m pip install -q --disable-pip-version-check --no-deps --upgrade --target "$wheel" \
    nvidia-cuda-runtime-cu11==11.8.89 || exit
  cp "$wheel/nvidia/cuda_runtime/lib/libcudart.so.11.0" "$out" || exit
  for arch in 70 80 90; do
    "$toolkit/bin/nvcc" -c tests/fixtures/answer.cu "-gencode=arch=compute_$arch,code=sm_$arch" -o "$out/answer.o" &&
      g++ -s "$out/answer.o" "$out/libcudart.so.11.0" -Wl,-rpath,'$ORIGIN' -o "$out/answer-11.8-sm_$arch" &&
      g++ -s "$out/answer.o" "$toolkit/targets/"*/lib/libcudart_static.a -ldl -lrt -pthread \
        -o "$out/answer-12.0-sm_$arch" || exit
  done
  # Its PTX is left uncompressed, so that a test can raise the version.
  "$toolkit/bin/nvcc" -c tests/fixtures/workout.cu -gencode=arch=compute_80,code=compute_80 --no-compress \
    -o "$out/answer.o" &&
    g++ -s "$out/answer.o" "$toolkit/targets/"*/lib/libcudart_static.a -ldl -lrt -pthread -o "$out/workout-12.0" || exit
  "$toolkit/bin/nvcc" -c tests/fixtures/faults.cu -arch=sm_80 -o "$out/answer.o" &&
    g++ -s "$out/answer.o" "$out/libcudart.so.11.0" -Wl,-rpath,'$ORIGIN' -o "$out/faults-11.8" &&
    g++ -s "$out/answer.o" "$toolkit/targets/"*/lib/libcudart_static.a -ldl -lrt -pthread -o "$out/faults-12.0" || exit
  rm "$out/answer.o"
  touch "$out/.complete"
)
build_for_old_runtimes || echo "cannot build the programs for older CUDA runtimes" >&2
