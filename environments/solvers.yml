# MPICH and a Fortran compiler, for `make solvers` and `make test-mpi`, installed into .env/solvers/.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gfortran=16.2.0
  - mpich=5.0.2
  - pkgconf=2.5.1
