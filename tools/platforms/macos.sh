#!/usr/bin/env bash
# Compiles and links the extension for Apple Silicon, with zig's clang and its copy of libc++.
# Nothing is run. It needs uv and cmake on the path, and takes a Python whose headers it borrows.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
python=$1
mkdir -p "$source/build/macos"
cd "$source/build/macos"

if [ ! -x c++ ]; then
  uv pip install --quiet --python "$python" --target zig ziglang
  uv pip install --quiet --python "$python" --target site --only-binary :all: \
    --python-platform aarch64-apple-darwin numpy
  cp -r "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')" include
  # Linux's settings would hide Apple's own functions.
  sed -i -E '/define (_POSIX_C_SOURCE|_XOPEN_SOURCE)/d' include/pyconfig.h
  for tool in ar ranlib "c++ -target aarch64-macos.13.0 -Wno-nullability-completeness"; do
    printf '#!/bin/sh\nexec "$(dirname "$0")/zig/ziglang/zig" %s "$@"\n' "$tool" > "${tool%% *}"
    chmod +x "${tool%% *}"
  done
fi

# zig links shared libraries and not bundles, and Python loads either.
echo 'set(CMAKE_SHARED_MODULE_CREATE_CXX_FLAGS -shared)' > rules.cmake
cmake -S "$source" -B cmake --log-level=WARNING -DCMAKE_SYSTEM_NAME=Darwin \
  -DCMAKE_SYSTEM_PROCESSOR=arm64 -DCMAKE_CXX_COMPILER="$PWD/c++" -DCMAKE_AR="$PWD/ar" \
  -DCMAKE_RANLIB="$PWD/ranlib" -DCMAKE_INSTALL_NAME_TOOL=true -DCMAKE_CROSSCOMPILING_EMULATOR=env \
  -DCMAKE_USER_MAKE_RULES_OVERRIDE_CXX="$PWD/rules.cmake" -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
  -DCMAKE_CXX_FLAGS="-O0 -g0 -fno-sanitize=undefined" \
  -DPython_EXECUTABLE="$python" -DPython_INCLUDE_DIR="$PWD/include" \
  -DPython_NumPy_INCLUDE_DIR="$PWD/site/numpy/_core/include"
cmake --build cmake --parallel "$(nproc)"
magic=$(od -An -tx4 -N8 cmake/_native*.so | tr -d ' ')
[ "$magic" = feedfacf0100000c ] && echo "The extension links, as Mach-O for arm64."
