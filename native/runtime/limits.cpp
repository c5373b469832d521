#include "runtime/limits.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>
#include <thread>

namespace spile {
namespace {

// The first two numbers of a file. One that is missing, or is a word such as "max", is 0.
std::array<long long, 2> numbers_in(const std::string& path) {
  std::array<long long, 2> numbers{};
  if (FILE* file = std::fopen(path.c_str(), "r")) {
    [[maybe_unused]] const int count = std::fscanf(file, "%lld %lld", &numbers[0], &numbers[1]);
    std::fclose(file);
  }
  return numbers;
}

void tighten(Quota& quota, const std::string& folder) {
  const std::array older = {numbers_in(folder + "/cpu.cfs_quota_us")[0],
                            numbers_in(folder + "/cpu.cfs_period_us")[0]};
  for (const auto [time, period] : {numbers_in(folder + "/cpu.max"), older}) {
    if (time > 0 && period > 0) quota.cpus = std::min<long>(quota.cpus, (time - 1) / period + 1);
  }
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
    const int64_t bytes = numbers_in(folder + name)[0];
    if (bytes > 0) quota.bytes = std::min(quota.bytes, bytes);
  }
}

#ifdef __APPLE__
// All cores but the efficiency ones, for whose last chunk every shared loop would wait. The levels
// are told by name, since a chip may have two kinds of fast core. 0 if the system does not say.
long performance_cpus() {
  long total = 0;
  for (int level = 0;; ++level) {
    const std::string prefix = "hw.perflevel" + std::to_string(level);
    int count = 0;
    char name[64] = {};
    size_t size = sizeof count, length = sizeof name - 1;
    if (sysctlbyname((prefix + ".logicalcpu").c_str(), &count, &size, nullptr, 0)) return total;
    const bool is_named = !sysctlbyname((prefix + ".name").c_str(), name, &length, nullptr, 0);
    if (level == 0 || (is_named && std::string_view(name) != "Efficiency")) total += count;
  }
}
#endif

}  // namespace

// Each line is "number:controllers:path". A container may see its own cgroup as the root of the
// mount while the line gives the host's path, so folders that do not exist are passed over.
Quota cgroup_quota(const std::string& root) {
  Quota quota;
  FILE* file = std::fopen((root + "/proc/self/cgroup").c_str(), "r");
  if (!file) return quota;
  for (char text[4096]; std::fgets(text, sizeof text, file);) {
    const std::string line(text, std::string_view(text).find_last_not_of('\n') + 1);
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == line.npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const auto has = [&](const char* name) { return ("," + controllers + ",").find(name) != line.npos; };
    if (!controllers.empty() && !has(",cpu,") && !has(",memory,")) continue;
    const std::string mount = root + "/sys/fs/cgroup/" + controllers;
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      tighten(quota, mount + path);
      if (path.find('/') == path.npos) break;
    }
  }
  std::fclose(file);
  return quota;
}

long usable_cpus() {
  long count = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) count = CPU_COUNT(&cpus);
#elif defined(__APPLE__)
  if (const long fast = performance_cpus()) count = fast;
#endif
  return std::max(std::min(count, cgroup_quota().cpus), 1L);
}

int64_t usable_memory() {
  const int64_t page = sysconf(_SC_PAGESIZE);
  static const int64_t fixed = std::min(page * sysconf(_SC_PHYS_PAGES), cgroup_quota().bytes);
  rlimit limit;
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur >= rlim_t{INT64_MAX}) return fixed;
  const int64_t mapped = page * numbers_in("/proc/self/statm")[0];
  return std::clamp<int64_t>(limit.rlim_cur - mapped, 0, fixed);
}

}  // namespace spile
