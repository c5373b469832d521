// The discrete Fourier transform. The kernels in native/lanes take several short signals at once.
// A long or a lone signal is folded into a matrix, whose columns and then rows are those signals.
// A length with a large prime factor becomes a convolution of a better length, as Bluestein showed.
#include <cmath>
#include <memory>
#include <new>
#include <numbers>
#include <vector>

#include "runtime/lanes.h"

namespace spile {
namespace {

using lanes::Complex;
using lanes::Kind;
using lanes::kRootRun;

constexpr int64_t kLongestInLanes = 8192;  // A vector of these still fits the second cache.
constexpr int64_t kLargestKeptChirp = 1 << 20;
constexpr int64_t kPiece = 4096;  // Of a pass along one signal.

// exp(-2 pi i k / n), from an angle in the first octant.
template <class T>
Complex<T> root(int64_t k, int64_t n) {
  const int64_t quarters = (4 * k + n / 2) / n;
  const double angle = std::numbers::pi / 2 * double(4 * k - quarters * n) / n;
  Complex<T> result{T(std::cos(angle)), T(-std::sin(angle))};
  for (int64_t turn = 0; turn < quarters % 4; ++turn) result = {result.im, -result.re};
  return result;
}

bool has_no_factor_above(int largest, int64_t n) {
  for (int factor = 2; factor <= largest && n > 1; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

// Each thread keeps its last few plans of each kind, since a loop repeats its lengths.
template <class Plan, class... Arguments>
std::shared_ptr<const Plan> cached(int64_t n, Arguments&... arguments) {
  thread_local std::shared_ptr<const Plan> recent[8];
  for (const auto& plan : recent) {
    if (plan && plan->n == n) return plan;
  }
  auto plan = std::make_shared<const Plan>(n, arguments...);
  if (plan->is_worth_keeping()) {
    std::shift_right(std::begin(recent), std::end(recent), 1);
    recent[0] = plan;
  }
  return plan;
}

template <class T>
class Short : public lanes::ShortPlan<T> {
 public:
  explicit Short(int n) : places_(n + kRootRun, n) {
    std::vector<int> radices;
    int rest = n;
    for (; rest % 8 == 0 && (rest % 32 == 0 || rest % 16 != 0); rest /= 8) radices.push_back(8);
    for (; rest % 4 == 0; rest /= 4) radices.push_back(4);
    for (int radix = 2; rest > 1; ++radix) {
      for (; rest % radix == 0; rest /= radix) radices.push_back(radix);
    }
    roots_.reserve(3 * n + 2);  // The passes point into it.
    rest = n;
    for (const int radix : radices) {
      const Complex<T>* const own = roots_.data() + roots_.size();
      passes_.push_back({radix, rest /= radix, own, own + radix});
      for (int k = 0; k < radix; ++k) roots_.push_back(root<T>(k, radix));
      for (int p = 0; p < rest; ++p) {
        for (int k = 1; k < radix; ++k) roots_.push_back(root<T>(p * k, radix * rest));
      }
    }
    for (int k = 0; k < n; ++k) {
      int digits = k;
      places_[k] = 0;
      for (const auto& pass : passes_) places_[k] += digits % pass.radix * pass.rest, digits /= pass.radix;
    }
    const Complex<T>* const halves = roots_.data() + roots_.size();
    for (int k = 0; k <= n / 2; ++k) roots_.push_back(root<T>(k, 2 * n));
    lanes::ShortPlan<T>::operator=({n, int(passes_.size()), passes_.data(), places_.data(), halves});
  }
  Short(const Short&) = delete;

  bool is_worth_keeping() const { return true; }
  int64_t scratch_bytes() const { return lanes::fourier_scratch_vectors(this->n) * vector_bytes(); }
  double work() const { return 1000.0 * this->n + 2000; }  // For a vector of signals.

 private:
  std::vector<lanes::Pass<T>> passes_;
  std::vector<Complex<T>> roots_;
  std::vector<int32_t> places_;
};

// The roots of unity of order n, in tables of about its square root.
template <class T>
class Roots {
 public:
  // `steps` has the first kRootRun powers of each root from `first` up to `end`.
  explicit Roots(int64_t order, int64_t first = 1, int64_t end = 2)
      : n(order), shift_(std::bit_width(uint64_t(n)) / 2) {
    for (int64_t k = 0; k <= n; k += 1 << shift_) coarse_.push_back(root<double>(k, n));
    for (int64_t k = 0; k < 1 << shift_; ++k) fine_.push_back(root<double>(k, n));
    steps.resize(2 * kRootRun * (end - first));
    for (int64_t k = first; k < end; ++k) {
      T* const own = &steps[2 * kRootRun * (k - first)];
      for (int j = 0; j < kRootRun; ++j) {
        const auto step = root<T>(j * k, n);
        own[j] = step.re, own[kRootRun + j] = step.im;
      }
    }
  }

  bool is_worth_keeping() const { return true; }
  lanes::RootTable table() const { return {coarse_.data(), fine_.data(), shift_}; }

  int64_t n;
  std::vector<T> steps;

 private:
  int shift_;
  std::vector<Complex<double>> coarse_, fine_;
};

// The lanes that `count` signals take up, idle ones included.
template <class T>
int64_t occupied(int64_t count) {
  return divide_up(count, kNominalLanes<T>) * kNominalLanes<T>;
}

// Runs `body(set, first, count, scratch)` for each vector of signals, in each of `outer` sets of them.
template <class T, class Body>
void for_each_vector(Tasks& tasks, const Short<T>& plan, int64_t outer, int64_t signals, Body body) {
  const int64_t width = vector_bytes() / sizeof(T), groups = divide_up(signals, width);
  tasks.run(outer * groups, plan.work(), plan.scratch_bytes(), [&](int64_t task, void* scratch) {
    const int64_t first = task % groups * width;
    body(task / groups, first, int(std::min(width, signals - first)), scratch);
  });
}

// Down the columns of `outer` matrices.
template <class T>
void transform_columns(Tasks& tasks, const Short<T>& plan, const Complex<T>* in, Complex<T>* out,
                       int64_t outer, int64_t columns, Kind kind, T scale) {
  // If the columns would leave many lanes idle, each lane takes a matrix. The bits are the same.
  const int64_t width = vector_bytes() / sizeof(T), size = plan.n * columns;
  if (4 * columns < 3 * width && outer >= width && size <= kLongestInLanes) {
    const int64_t bytes = lanes::fourier_scratch_vectors(size + plan.n) * vector_bytes();
    return tasks.run(divide_up(outer, width), plan.work() * columns, bytes, [&](int64_t task, void* scratch) {
      const int64_t first = task * width, at = first * size;
      const int count = std::min(width, outer - first);
      fourier_kernels<T>().matrices(plan, {in + at, out + at, count, kind, scale, scratch}, columns);
    });
  }
  for_each_vector(tasks, plan, outer, columns, [&](int64_t matrix, int64_t first, int count, void* scratch) {
    const int64_t at = matrix * plan.n * columns + first;
    fourier_kernels<T>().columns(plan, {in + at, out + at, count, kind, scale, scratch}, columns);
  });
}

// One signal as a matrix, in two passes over memory.
template <class T>
struct Folded {
  int64_t n;
  Short<T> down, across;
  Roots<T> roots;

  explicit Folded(int64_t length)
      : n(length), down(best_height(n)), across(n / down.n), roots(n, 0, down.n) {}

  // The elements that its two passes work on, those of idle lanes included.
  static double cost(int64_t height, int64_t width) {
    return height * occupied<T>(width) + width * occupied<T>(height);
  }

  // Among shapes that fill the lanes about as well, the squarest keeps most in the cache.
  static int64_t best_height(int64_t n) {
    const auto score = [&](int64_t height) {
      return cost(height, n / height) * (1 + 0.02 * double(n / height) / height);
    };
    int64_t best = 1;
    for (int64_t height = 2; height * height <= n; ++height) {
      if (n % height == 0 && score(height) < score(best)) best = height;
    }
    return best;
  }

  bool is_worth_keeping() const { return true; }

  // `in` and `out` must differ.
  void run(Tasks& tasks, const Complex<T>* in, Complex<T>* out, Kind kind, T scale) const {
    for_each_vector(tasks, down, 1, across.n, [&](int64_t, int64_t first, int count, void* scratch) {
      const lanes::Signals<T> signals{in + first, out + first * down.n, count, kind, 1, scratch};
      fourier_kernels<T>().columns_to_rows(down, signals, across.n, first, roots.table(), roots.steps.data());
    });
    transform_columns(tasks, across, out, out, 1, down.n, kind, scale);
  }
};

// jk = (j² + k² - (k - j)²) / 2, so the transform is a convolution between two products.
template <class T>
struct Chirp {
  int64_t n;
  Folded<T> padded;
  std::vector<Complex<T>> chirp, filter;
  bool is_complete;

  Chirp(int64_t length, Tasks& tasks) : n(length), padded(padded_length(n)), chirp(n), filter(padded.n) {
    std::vector<Complex<T>> wrapped(padded.n);
    tasks.in_pieces(n, kPiece, 2000, [&](int64_t first, int64_t count) {
      for (int64_t k = first; k < first + count; ++k) {
        chirp[k] = root<T>(static_cast<unsigned __int128>(k) * k % (2 * n), 2 * n);
        wrapped[k] = wrapped[(padded.n - k) % padded.n] = {chirp[k].re, -chirp[k].im};
      }
    });
    padded.run(tasks, wrapped.data(), filter.data(), lanes::kForward, T(1) / padded.n);
    is_complete = bool(tasks);
  }

  static int64_t padded_length(int64_t n) {
    const int64_t step = n < 1024 ? 16 : 256;
    int64_t length = divide_up(2 * n - 1, step) * step;
    while (!has_no_factor_above(7, length)) length += step;
    return length;
  }

  bool is_worth_keeping() const { return is_complete && n <= kLargestKeptChirp; }

  // `spare` has room for twice the padded length.
  void run(Tasks& tasks, const Complex<T>* in, Complex<T>* out, Kind kind, T scale, Complex<T>* spare) const {
    const auto multiply = [&](const Complex<T>* x, const std::vector<Complex<T>>& y, Complex<T>* to) {
      tasks.in_pieces(y.size(), kPiece, 2 * kWorkPerMove, [&](int64_t first, int64_t count) {
        fourier_kernels<T>().multiply(x + first, &y[first], to + first, count, kind == lanes::kInverse);
      });
    };
    Complex<T>* const spectrum = spare + padded.n;
    multiply(in, chirp, spare);
    std::fill(spare + n, spectrum, Complex<T>{});
    padded.run(tasks, spare, spectrum, lanes::kForward, 1);
    multiply(spectrum, filter, spectrum);
    padded.run(tasks, spectrum, spare, lanes::kInverse, scale);
    multiply(spare, chirp, out);
  }
};

// Between the transform of a real signal's n pairs and its spectrum.
template <class T>
void untangle(Tasks& tasks, const Roots<T>& roots, const Complex<T>* in, Complex<T>* out, bool inverse) {
  const int64_t n = roots.n / 2;
  if (inverse) {
    out[0] = {(in[0].re + in[n].re) / 2, (in[0].re - in[n].re) / 2};
  } else {
    out[n] = {in[0].re - in[0].im, 0}, out[0] = {in[0].re + in[0].im, 0};
  }
  tasks.in_pieces(n / 2, kPiece, 4 * kWorkPerMove, [&](int64_t first, int64_t count) {
    fourier_kernels<T>().untangle(in, out, n, first + 1, first + 1 + count, inverse, roots.table(),
                                  roots.steps.data());
  });
}

// A real signal counts as n complex numbers, and its spectrum has one more.
template <class T>
void transform_rows(Tasks& tasks, const Complex<T>* in, Complex<T>* out, int64_t rows, int64_t n, Kind kind) {
  const bool inverse = kind == lanes::kInverse || kind == lanes::kToReal;
  const int64_t taken = n + (kind == lanes::kToReal), given = n + (kind == lanes::kFromReal);
  const T scale = inverse ? T(1) / n : 1;
  const bool is_smooth = has_no_factor_above(lanes::kLargestRadix, n);
  const auto folded = is_smooth ? cached<Folded<T>>(n) : nullptr;
  if (is_smooth && n <= kLongestInLanes) {
    const double cost_in_lanes = occupied<T>(rows) * n * (n <= 1024 ? 1 : 1.5);
    if (cost_in_lanes <= rows * (0.6 * folded->cost(folded->down.n, folded->across.n) + 200)) {
      const auto plan = cached<Short<T>>(n);
      return for_each_vector(tasks, *plan, 1, rows, [&](int64_t, int64_t first, int count, void* scratch) {
        fourier_kernels<T>().rows(*plan, {in + first * taken, out + first * given, count, kind, scale, scratch});
      });
    }
  }

  const auto chirp = is_smooth ? nullptr : cached<Chirp<T>>(n, tasks);
  const auto halves = taken != given ? cached<Roots<T>>(2 * n) : nullptr;
  const int64_t for_chirp = chirp ? 2 * chirp->padded.n : 0;
  const int64_t bytes = (for_chirp + (kind == lanes::kToReal ? n : 0)) * sizeof(Complex<T>);
  tasks.run(rows, 20.0 * sizeof(T) * (n + for_chirp), bytes, [&](int64_t row, void* scratch) {
    auto* const spare = static_cast<Complex<T>*>(scratch);
    const Complex<T>* from = in + row * taken;
    Complex<T>* const to = out + row * given;
    if (kind == lanes::kToReal) untangle(tasks, *halves, from, spare + for_chirp, true), from = spare + for_chirp;
    const Kind direction = inverse ? lanes::kInverse : lanes::kForward;
    chirp ? chirp->run(tasks, from, to, direction, scale, spare) : folded->run(tasks, from, to, direction, scale);
    if (kind == lanes::kFromReal) untangle(tasks, *halves, to, to, false);
  });
}

template <class T>
void run_fft(Tasks& tasks, void** buffers, int64_t outer, int64_t length, int64_t inner, Kind kind) {
  const auto* const in = static_cast<const Complex<T>*>(buffers[0]);
  auto* const out = static_cast<Complex<T>*>(buffers[1]);
  if (inner == 1) return transform_rows(tasks, in, out, outer, kind >= lanes::kFromReal ? length / 2 : length, kind);
  const bool fills_lanes = 4 * inner > kNominalLanes<T> || length <= 64;
  if (fills_lanes && length <= kLongestInLanes && has_no_factor_above(lanes::kLargestRadix, length)) {
    const T scale = kind == lanes::kInverse ? T(1) / length : 1;
    return transform_columns(tasks, *cached<Short<T>>(length), in, out, outer, inner, kind, scale);
  }
  Scratch scope;
  Complex<T>* const spectra = tasks.allocate<Complex<T>>(scope, outer * length * inner);
  const auto transpose_each = [&](const Complex<T>* from, int64_t rows, int64_t columns) {
    tasks.run(outer, kWorkPerMove * rows * columns, 0, [&](int64_t matrix, void*) {
      const int64_t at = matrix * rows * columns;
      transpose(tasks, from + at, columns, rows, columns, out + at, rows);
    });
  };
  transpose_each(in, length, inner);
  transform_rows<T>(tasks, out, spectra, outer * inner, length, kind);
  transpose_each(spectra, inner, length);
}

}  // namespace

int32_t fft(Context* context, void** buffers, const int64_t* p) try {
  if (p[1] == 0 || p[2] == 0 || p[3] == 0) return kOk;
  Tasks tasks(context);
  (p[0] == 4 ? run_fft<float> : run_fft<double>)(tasks, buffers, p[1], p[2], p[3], Kind(p[4]));
  return tasks.status();
} catch (const std::bad_alloc&) {
  return kOutOfMemory;
}

}  // namespace spile
