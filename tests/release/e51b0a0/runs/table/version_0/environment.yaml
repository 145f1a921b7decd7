fulgur: "0.1.0"
libtorch: "2.14.1"
compiler: "Clang 22.1.0 (https://github.com/conda-forge/clangdev-feedstock cb6d0bfa739b2869ba0512a73fc5c0f2ede71d42)"
cpu_capability: AVX2
accelerator: cpu
threads: 1
processes: 1
virtual_ranks: null
seed: "7"
precision: True32
memory_format: Preserve
deterministic_algorithms: false
cudnn_benchmark: false
onednn: true
