# The programs that `make interop` checks the loggers against, installed into .env/loggers/. TensorBoard can't share an
# environment with PyTorch's packages.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mlflow=3.10.1
  - python=3.12  # The newest that this wandb is built for
  - setuptools=80.10.2  # TensorBoard imports pkg_resources, which later releases lack
  - tensorboard=2.20.0
  - wandb=0.25.1
