// One build runs on every CPU, so a kernel is compiled for each vector width and chosen at load.
#pragma once

#include <cstdint>  // Defines __GLIBC__.

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__)  // It cannot run the code that makes the choice.
#define SPILE_FOR_EACH_TARGET __attribute__((target_clones("avx512f", "avx2", "default")))
#define SPILE_TARGET_HAS_32_BYTE_VECTORS __builtin_cpu_supports("avx2")
#else
#define SPILE_FOR_EACH_TARGET
#define SPILE_TARGET_HAS_32_BYTE_VECTORS false
#endif
