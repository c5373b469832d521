cmake_minimum_required(VERSION 3.18)
project(spile LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  message(FATAL_ERROR
    "spile needs a C++20 compiler, and none was found. Install one with `apt install g++` "
    "(Debian, Ubuntu), `dnf install gcc-c++` (Fedora) or `xcode-select --install` (macOS).")
endif()
enable_language(CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# No contraction: a kernel gives the same bits whichever vector width it was compiled for.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno)

# For `make test-address`, `test-thread` and `test-guard`.
set(SPILE_INSTRUMENT "" CACHE STRING "address, thread or guard")
if(SPILE_INSTRUMENT MATCHES "address|thread")
  add_compile_options(-fsanitize=${SPILE_INSTRUMENT} -O1 -g1 -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SPILE_INSTRUMENT})
endif()
if(SPILE_INSTRUMENT MATCHES "address|guard")
  add_compile_definitions(SPILE_GUARD_PAGES)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)

file(GLOB runtime_sources CONFIGURE_DEPENDS native/runtime/*.cpp)
add_library(runtime STATIC ${runtime_sources})
target_include_directories(runtime PUBLIC native)
target_link_libraries(runtime PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# The products are built for each vector width, and generated code names the one that it needs.
function(add_products bytes)
  add_library(products_${bytes} OBJECT native/products/product.cpp native/products/tile.cpp)
  target_include_directories(products_${bytes} PRIVATE native)
  target_compile_definitions(products_${bytes} PRIVATE SPILE_VECTOR_BYTES=${bytes})
  target_compile_options(products_${bytes} PRIVATE ${ARGN})
  target_sources(runtime PRIVATE $<TARGET_OBJECTS:products_${bytes}>)
endfunction()
add_products(16 -ffp-contract=fast)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_products(32 -mavx2 -mfma -mf16c)
  add_products(64 -mavx512f -mavx512dq)
endif()

# So are the kernels that give each lane a problem of its own, and the runtime picks the widest.
function(add_lanes bytes)
  add_library(lanes_${bytes} OBJECT native/lanes/fourier.cpp native/lanes/matrices.cpp)
  target_include_directories(lanes_${bytes} PRIVATE native)
  target_compile_definitions(lanes_${bytes} PRIVATE SPILE_VECTOR_BYTES=${bytes})
  target_compile_options(lanes_${bytes} PRIVATE -O2 ${ARGN})  # Their loops are unrolled by hand.
  target_sources(runtime PRIVATE $<TARGET_OBJECTS:lanes_${bytes}>)
endfunction()
add_lanes(16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_lanes(32 -mavx2 -mfma)
  add_lanes(64 -mavx512f -mavx512dq)
endif()

file(GLOB extension_sources CONFIGURE_DEPENDS native/extension/*.cpp)
python_add_library(_native MODULE WITH_SOABI ${extension_sources})
target_link_libraries(_native PRIVATE runtime Python::NumPy)
install(TARGETS _native LIBRARY DESTINATION spile)

# What spile.export.to_c links into its libraries.
set_target_properties(runtime PROPERTIES OUTPUT_NAME spile_runtime)
install(TARGETS runtime ARCHIVE DESTINATION spile/_data)
install(FILES native/runtime/standalone.h DESTINATION spile/_data)

install(FILES examples/demo.py DESTINATION spile/_data)
