# The JAX that `make bench` compares with, installed into .env/jax/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - jax=0.10.2
  - jaxlib=0.10.2=cpu*
  - python=3.12
