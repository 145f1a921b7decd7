# Builds the two solvers into the current folder, with your MPI's compilers:
#     PKG_CONFIG_PATH=/path/to/fulgur/lib/pkgconfig make -f /path/to/this/Makefile

VPATH := $(dir $(lastword $(MAKEFILE_LIST)))
PKG_CONFIG ?= pkg-config
BIN ?= .
CFLAGS ?= -O2 -std=c99 -Wall -Wextra
FFLAGS ?= -O2

MODULE := $(shell $(PKG_CONFIG) --variable=fortran_source fulgur)
LIBRARIES := $(shell $(PKG_CONFIG) --libs fulgur)

all: $(BIN)/heat_c $(BIN)/heat_fortran

$(BIN)/heat_c: heat.c
	mpicc $(CFLAGS) $(shell $(PKG_CONFIG) --cflags fulgur) $< $(LIBRARIES) -lm -o $@

fulgur.o: $(MODULE)
	mpifort $(FFLAGS) -c $(MODULE)

$(BIN)/heat_fortran: heat.f90 fulgur.o
	mpifort $(FFLAGS) $^ $(LIBRARIES) -o $@
