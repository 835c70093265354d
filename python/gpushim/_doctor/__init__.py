"""The checks of `gpushim doctor`. The rules are the core's, the scanner's and the toolchain's."""
