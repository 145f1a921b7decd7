# The Python side of `make interop`, installed into .env/interop/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - huggingface_hub=1.32.0
  - lightning=2.6.6
  - mpich=5.0.2
  - numpy=2.5.4
  - pandas=3.0.6
  - pillow=12.3.0
  - pip=26.2.1
  - psutil=7.2.2
  - pyarrow=25.0.0
  - python=3.13
  - pytorch=2.14.1=cpu_mkl*
  - safetensors=0.7.0
  - torchmetrics=1.9.0
  - transformers=5.9.0
