/* Heat spreads in a ring that is warmed and cooled at random, and of which each rank has an arc. A network learns on
 * the side to leap over four time steps. At the end it runs on its own, and is compared with the solver.
 *
 * Usage: mpiexec -n 2 heat_c [CONFIG] */

#include <math.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>

#include <fulgur/c.h>

/* REACH is the time steps in a leap, and so the cells that heat can travel in one. */
enum { CELLS = 512, LEAPS = 2000, TRIAL_LEAPS = 5, REACH = 4 };

/* This rank's `n` cells start at u[REACH], with a halo on either side. */
typedef struct {
  double u[CELLS + 2 * REACH];
} Arc;

static int rank, ranks, first, n;

/* The solver is worth more than the model, so a failure is only reported. */
static bool succeeds(int32_t status) {
  if (status != FULGUR_OK && rank == 0) fprintf(stderr, "going on without a surrogate: %s\n", fulgur_message());
  return status == FULGUR_OK;
}

/* Fills the halo from the two neighbours. */
static void exchange(Arc* arc) {
  const int left = (rank + ranks - 1) % ranks;
  const int right = (rank + 1) % ranks;
  MPI_Sendrecv(arc->u + REACH, REACH, MPI_DOUBLE, left, 0, arc->u + REACH + n, REACH, MPI_DOUBLE, right, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv(arc->u + n, REACH, MPI_DOUBLE, right, 0, arc->u, REACH, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
}

/* One leap, in explicit steps. Warm cells conduct better. */
static void solve(Arc* arc) {
  double* u = arc->u + REACH;
  double flux[CELLS + 1];
  for (int step = 0; step < REACH; ++step) {
    exchange(arc);
    for (int i = 0; i <= n; ++i) flux[i] = (0.1 + 0.05 * tanh(u[i - 1] + u[i])) * (u[i] - u[i - 1]);
    for (int i = 0; i < n; ++i) u[i] += flux[i + 1] - flux[i];
  }
}

/* Cools the ring, and adds noise that is the same on any number of ranks. */
static void stir(Arc* arc, int leap) {
  const int64_t prime = 2147483647;
  for (int i = 0; i < n; ++i) {
    int64_t key = INT64_C(48271) * (leap * CELLS + first + i + 1) % prime;
    key = key * key % prime;
    arc->u[REACH + i] = 0.8 * arc->u[REACH + i] + (double)(key * key % prime) / (double)prime - 0.5;
  }
}

/* The network's input: each cell with those that can affect it in one leap. The rows overlap, in the arc's memory. */
static fulgur_array windows_on(Arc* arc) {
  exchange(arc);
  return (fulgur_array){.data = arc->u,
                        .type = FULGUR_FLOAT64,
                        .rank = 2,
                        .shape = {n, 2 * REACH + 1},
                        .strides = {sizeof(double), sizeof(double)}};
}

static fulgur_array for_each_cell(double* values) {
  return (fulgur_array){.data = values, .type = FULGUR_FLOAT64, .rank = 1, .shape = {n}};
}

static double distance(const Arc* one, const Arc* other) {
  double sum = 0;
  for (int i = REACH; i < REACH + n; ++i) sum += pow(one->u[i] - other->u[i], 2);
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return sqrt(sum / CELLS);
}

static void show(const char* name, double value) {
  if (rank == 0) printf("%s: %.6f\n", name, value);
}

static void try_surrogate(fulgur_trainer trainer, Arc start) {
  stir(&start, LEAPS + 1);
  Arc solved = start;
  Arc learned = start;
  for (int trial = 0; trial < TRIAL_LEAPS; ++trial) {
    solve(&solved);
    double change[CELLS];
    const fulgur_array input = windows_on(&learned);
    const fulgur_array output = for_each_cell(change);
    /* A prediction may fail on one rank alone. */
    bool has_predicted = succeeds(fulgur_predict(trainer, &input, 1, &output, 1));
    MPI_Allreduce(MPI_IN_PLACE, &has_predicted, 1, MPI_C_BOOL, MPI_LAND, MPI_COMM_WORLD);
    if (!has_predicted) return;
    for (int i = 0; i < n; ++i) learned.u[REACH + i] += change[i];
  }
  const double missed = distance(&learned, &solved);
  const double error = missed / distance(&solved, &start);
  show("error of the surrogate, as a share of the change", error);
  succeeds(fulgur_log(trainer, "surrogate_error", error));
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (CELLS / ranks < REACH) {
    fputs("the ring is too small for so many ranks\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  first = CELLS * rank / ranks;
  n = CELLS * (rank + 1) / ranks - first;

  fulgur_trainer trainer = 0;
  const MPI_Fint communicator = MPI_Comm_c2f(MPI_COMM_WORLD);
  bool learning =
      succeeds(fulgur_create(&trainer, argc > 1 ? argv[1] : "examples/heat/heat.yaml", &communicator, NULL));

  const Arc cold = {{0}};
  Arc arc = cold;
  for (int leap = 1; leap <= LEAPS; ++leap) {
    stir(&arc, leap);
    Arc before = arc;
    const fulgur_array input = windows_on(&before);
    solve(&arc);
    double change[CELLS];
    for (int i = 0; i < n; ++i) change[i] = arc.u[REACH + i] - before.u[REACH + i];
    const fulgur_array target = for_each_cell(change);
    if (learning) learning = succeeds(fulgur_train(trainer, &input, 1, &target, 1));
  }
  show("root mean square of the temperature", distance(&arc, &cold));
  if (learning) try_surrogate(trainer, arc);
  succeeds(fulgur_destroy(trainer));
  MPI_Finalize();
  return 0;
}
