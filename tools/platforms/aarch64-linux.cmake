# Debian's cross compiler. `SPILE_ARM` is the folder that tools/platforms/arm.sh fills.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# Python's header for this architecture lies beside the C library's, which the compiler has itself.
set(CMAKE_CXX_FLAGS_INIT "-idirafter $ENV{SPILE_ARM}/root/usr/include")
set(CMAKE_CROSSCOMPILING_EMULATOR env)  # That Python is a script, which starts qemu.
