install_debian clang
install_conda nvcc-12.0 --no-deps cuda-nvcc-tools=12.0.76 cuda-nvcc-impl=12.0.76 cuda-nvcc-dev_linux-64=12.0.76 \
  cuda-cudart-dev_linux-64=12.0.107 cuda-cudart-static_linux-64=12.0.107
install_conda gcc-13 gxx_linux-64=13
