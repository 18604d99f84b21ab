// One large bf16 product through oneDNN on all cores, for alternate.py: the
// rate that a training step is measured against.

#include <iostream>
#include <oneapi/dnnl/dnnl.hpp>

static void serve(int64_t side) {
  dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  dnnl::memory::desc in({side, side}, dnnl::memory::data_type::bf16,
                        dnnl::memory::format_tag::ab),
      out({side, side}, dnnl::memory::data_type::f32,
          dnnl::memory::format_tag::ab);
#if DNNL_VERSION_MAJOR >= 3
  dnnl::matmul product({engine, in, in, out});
#else
  dnnl::matmul product(dnnl::matmul::primitive_desc({in, in, out}, engine));
#endif
  dnnl::memory a(in, engine), b(in, engine), c(out, engine);
  // These bytes make ordinary numbers.
  for (const dnnl::memory &operand : {a, b})
    for (size_t i = 0; i < in.get_size(); ++i)
      static_cast<uint8_t *>(operand.get_data_handle())[i] =
          i % 2 ? 0x3c : i * 37 % 251;
  std::cout << R"({"compile": 0, "parameters": 0})" << "\n" << std::flush;
  for (int count = 0; std::cin >> count;) {
    while (count-- > 0)
      product.execute(
          stream,
          {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}});
    stream.wait();
    std::cout << *static_cast<float *>(c.get_data_handle()) << "\n"
              << std::flush;
  }
}

int main(int argc, char **argv) try {
  if (argc != 2)
    throw std::invalid_argument("usage: bench-matmul SIDE");
  serve(std::stoi(argv[1]));
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
