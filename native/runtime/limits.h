// How much of the machine this process may use.
#pragma once

#include <climits>
#include <cstdint>
#include <string>

namespace spile {

struct Quota {
  long cpus = LONG_MAX;
  int64_t bytes = INT64_MAX;
};

// The tightest limits on the process's own cgroup and on those above it, in version 1 or 2.
// `root` is put before /proc and /sys.
Quota cgroup_quota(const std::string& root = "");

// By affinity and quota. At least 1.
long usable_cpus();

// The least of the machine's memory, the cgroup's, and the address space that is left.
int64_t usable_memory();

}  // namespace spile
