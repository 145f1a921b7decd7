/* Two ranks with subdomains of different sizes. Each prints what it has learnt. Usage: unequal_subject CONFIG STEPS */

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include <fulgur/c.h>

enum { SAMPLES = 20 };

static double inputs[SAMPLES][6], targets[SAMPLES][2];

static void check(int32_t status) {
  if (status == FULGUR_OK) return;
  fprintf(stderr, "%s\n", fulgur_message());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static fulgur_array rows_of(double* data, int64_t columns, int first, int count) {
  return (fulgur_array){
      .data = count > 0 ? data + first * columns : NULL, .type = FULGUR_FLOAT64, .rank = 2, .shape = {count, columns}};
}

int main(int argc, char** argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  fulgur_trainer trainer;
  const MPI_Fint world = MPI_Comm_c2f(MPI_COMM_WORLD);
  check(fulgur_create(&trainer, argv[1], &world, "last"));
  int64_t step;
  int32_t done;
  double train_loss = 0, val_loss = 0, skipped;
  for (check(fulgur_progress(trainer, &step, &done)); step < atoi(argv[2]) && !done;
       check(fulgur_progress(trainer, &step, &done))) {
    for (int i = 0; i < SAMPLES; ++i) {
      for (int j = 0; j < 6; ++j) inputs[i][j] = 0.1 * i + sin((double)(131 * step + 7 * i * i + j));
      for (int j = 0; j < 2; ++j) targets[i][j] = inputs[i][j] * inputs[i][j];
    }
    /* Rank 0 has none, one, most or all of the samples. */
    const int border = ranks == 1 ? SAMPLES : (int[]){0, 1, 17, SAMPLES}[step % 4];
    const int first = rank == 0 ? 0 : border;
    const fulgur_array x = rows_of(inputs[0], 6, first, rank == 0 ? border : SAMPLES - border);
    const fulgur_array y = rows_of(targets[0], 2, first, (int)x.shape[0]);
    if (step > 0) check(fulgur_validate(trainer, &x, 1, &y, 1));
    if (step > 0) check(fulgur_metric(trainer, "val_loss", &val_loss));
    if (step == 5) inputs[SAMPLES - 1][2] = NAN;
    check(fulgur_train(trainer, &x, 1, &y, 1));
    check(fulgur_metric(trainer, "train_loss", &train_loss));
    if (rank == 0) check(fulgur_log(trainer, "drift", (double)step));
  }
  const fulgur_array x = rows_of(inputs[0], 6, 0, 1), y = rows_of(targets[0], 2, 0, 1);
  check(fulgur_predict(trainer, &x, 1, &y, 1));
  check(fulgur_metric(trainer, "skipped_steps", &skipped));
  printf("%d %g %.17g %.17g %.17g\n", (int)step, skipped, train_loss, val_loss, targets[0][0]);
  check(fulgur_destroy(trainer));
  MPI_Finalize();
  return 0;
}
