install_debian openmpi-bin
