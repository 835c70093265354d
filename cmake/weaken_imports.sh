#!/bin/sh
# weaken_imports.sh READELF LIBRARY
#
# Makes every import of the library weak, in place. A musl program that inherits the preload then starts, though its C
# library lacks some of them. Which ones depends on the compiler and its libstdc++, and the linker has no such option.
set -eu
export LC_ALL=C
table=$("$1" -SW "$2" | sed -n 's/.* DYNSYM  *[0-9a-f]* \([0-9a-f]*\) .*/\1/p')
# An entry has 24 bytes. The fifth holds the binding, 2 for weak, and then the type.
"$1" --dyn-syms -W "$2" | awk '$5 == "GLOBAL" && / UND / { print $1 + 0, $4 }' | while read -r index type; do
  case $type in FUNC) byte='\042' ;; OBJECT) byte='\041' ;; NOTYPE) byte='\040' ;; *) continue ;; esac
  printf "$byte" | dd of="$2" bs=1 seek=$((0x$table + index * 24 + 4)) conv=notrunc status=none
done
