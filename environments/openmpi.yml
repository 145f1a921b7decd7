# Open MPI, for `make test-mpi`, installed into .env/openmpi/. It can't share a prefix with MPICH.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - openmpi=5.0.11
