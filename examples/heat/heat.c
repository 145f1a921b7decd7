/* Heat spreads in a ring that is warmed and cooled at random, and of which each rank has an arc of another length.
 * A network learns on the side to leap over four time steps. A production run then loads it, lets it run on its own,
 * and compares it with the solver.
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

static const char* const trained = "fulgur_logs/heat.ckpt";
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

/* Returns whether there is a trained model. */
static bool solve_and_learn(Arc* arc, const char* config) {
  fulgur_trainer trainer = 0;
  const MPI_Fint communicator = MPI_Comm_c2f(MPI_COMM_WORLD);
  bool learning = succeeds(fulgur_create(&trainer, config, &communicator, NULL));
  for (int leap = 1; leap <= LEAPS; ++leap) {
    stir(arc, leap);
    Arc before = *arc;
    const fulgur_array input = windows_on(&before);
    solve(arc);
    double change[CELLS];
    for (int i = 0; i < n; ++i) change[i] = arc->u[REACH + i] - before.u[REACH + i];
    const fulgur_array target = for_each_cell(change);
    /* The network has not seen this leap yet. */
    if (learning && leap % 100 == 0) learning = succeeds(fulgur_validate(trainer, &input, 1, &target, 1));
    if (learning) learning = succeeds(fulgur_train(trainer, &input, 1, &target, 1));
  }
  if (learning) learning = succeeds(fulgur_save(trainer, trained));
  const int32_t ending = fulgur_destroy(trainer);
  return learning && succeeds(ending);
}

static void run_in_production(Arc start) {
  fulgur_trainer model = 0;
  bool predicting = succeeds(fulgur_load(&model, trained));
  stir(&start, LEAPS + 1);
  Arc solved = start;
  Arc learned = start;
  for (int trial = 0; trial < TRIAL_LEAPS; ++trial) {
    solve(&solved);
    double change[CELLS];
    const fulgur_array input = windows_on(&learned);
    const fulgur_array output = for_each_cell(change);
    if (predicting) predicting = succeeds(fulgur_predict(model, &input, 1, &output, 1));
    for (int i = 0; predicting && i < n; ++i) learned.u[REACH + i] += change[i];
  }
  fulgur_destroy(model);
  /* Loading and predicting are each rank's own business. */
  MPI_Allreduce(MPI_IN_PLACE, &predicting, 1, MPI_C_BOOL, MPI_LAND, MPI_COMM_WORLD);
  const double missed = distance(&learned, &solved);
  if (predicting) show("error of the surrogate, as a share of the change", missed / distance(&solved, &start));
}

/* The arcs grow with the rank. */
static int first_cell_of(int of_rank) { return CELLS * of_rank * (of_rank + 1) / (ranks * (ranks + 1)); }

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (first_cell_of(1) < REACH) {
    fputs("the ring is too small for so many ranks\n", stderr);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  first = first_cell_of(rank);
  n = first_cell_of(rank + 1) - first;

  const Arc cold = {{0}};
  Arc arc = cold;
  const bool has_model = solve_and_learn(&arc, argc > 1 ? argv[1] : "examples/heat/heat.yaml");
  show("root mean square of the temperature", distance(&arc, &cold));
  if (has_model) run_in_production(arc);
  MPI_Finalize();
  return 0;
}
