#!/usr/bin/env bash
# Makes an Arm Python with spile in it, which runs under qemu: build/arm/root/usr/bin/python.
# It needs Debian 12 on x86-64, with g++-aarch64-linux-gnu, and uv and cmake on the path.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
export SPILE_ARM=$source/build/arm
python=$SPILE_ARM/root/usr/bin/python
command -v aarch64-linux-gnu-g++ >/dev/null || {
  echo "This needs a cross compiler: sudo apt install g++-aarch64-linux-gnu"; exit 1; }
mkdir -p "$SPILE_ARM"/{debs,lists/partial}
cd "$SPILE_ARM"

if [ ! -x "$python" ]; then
  # The packages are unpacked and not installed, so nothing changes on this machine.
  foreign=(-oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State::Lists="$PWD/lists"
    -oDir::Cache::pkgcache= -oDir::Cache::srcpkgcache= -oDir::State::status=/dev/null)
  apt-get -qq "${foreign[@]}" update
  (cd debs && apt-get -qq download qemu-user-static && apt-get -qq "${foreign[@]}" download \
    python3.11-minimal libpython3.11-{minimal,stdlib,dev} libc6 libgcc-s1 libstdc++6 zlib1g \
    libexpat1 libffi8 libssl3 libbz2-1.0 liblzma5 libuuid1)
  dpkg -x debs/qemu-user-static*.deb qemu
  for package in debs/*_arm64.deb; do dpkg -x "$package" root; done
  ln -sfn aarch64-linux-gnu/ld-linux-aarch64.so.1 root/lib/ld-linux-aarch64.so.1
  uv pip install --quiet --python python3.11 --target site --python-version 3.11 \
    --python-platform aarch64-manylinux_2_28 --only-binary :all: --compile-bytecode \
    --requirements "$source/pyproject.toml" pytest mpmath hypothesis
  uv run --no-project --python python3.11 python -m compileall -qq root/usr/lib/python3.11 || true
  mkdir -p root/usr/lib/python3/dist-packages
  echo "$PWD/site" > root/usr/lib/python3/dist-packages/site.pth
  cat > "$python" <<'END'
#!/bin/sh
top=$(cd "$(dirname "$0")/../../.." && pwd)
export PYTHONHOME="$top/root/usr"
exec "$top/qemu/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$top/root" \
  -0 "$top/root/usr/bin/python" "$top/root/usr/bin/python3.11" "$@"
END
  chmod +x "$python"
fi

cmake -S "$source" -B cmake --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  --toolchain "$source/tools/platforms/aarch64-linux.cmake" -DPython_EXECUTABLE="$python" \
  -DPython_INCLUDE_DIR="$PWD/root/usr/include/python3.11"
cmake --build cmake --parallel "$(nproc)"
rm -rf site/spile
cp -r "$source/src/spile" site/
cmake --install cmake --prefix site >/dev/null
uv run --no-project --python python3.11 python -m compileall -qq site/spile
