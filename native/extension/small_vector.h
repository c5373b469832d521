// A vector whose first few elements need no allocation, for the paths that every call takes.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

namespace spile {

template <class T, size_t kInline = 16>
class SmallVector {
 public:
  SmallVector() {}
  SmallVector(const SmallVector&) = delete;
  SmallVector& operator=(const SmallVector&) = delete;
  ~SmallVector() {
    truncate(0);
    free_heap();
  }

  T* data() const { return data_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](size_t i) const { return data_[i]; }
  T& back() const { return data_[size_ - 1]; }

  void push_back(T value) {
    if (size_ == capacity_) [[unlikely]] grow();
    new (data_ + size_++) T(std::move(value));
  }

  T pop_back() {
    T value = std::move(back());
    truncate(size_ - 1);
    return value;
  }

  void truncate(size_t size) {
    while (size_ > size) data_[--size_].~T();
  }

 private:
  void grow() {
    T* larger = std::allocator<T>().allocate(capacity_ * 4);
    std::uninitialized_move(begin(), end(), larger);
    std::destroy(begin(), end());
    free_heap();
    data_ = larger;
    capacity_ *= 4;
  }

  void free_heap() {
    if (capacity_ > kInline) std::allocator<T>().deallocate(data_, capacity_);
  }

  alignas(T) std::byte inline_[kInline * sizeof(T)];
  T* data_ = reinterpret_cast<T*>(inline_);
  size_t size_ = 0, capacity_ = kInline;
};

}  // namespace spile
