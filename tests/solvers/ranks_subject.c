/* Uses fulgur/c.h on two ranks, and prints a line for each outcome. Its model takes [n, 6] and returns [n, 2]. */

#include <math.h>
#include <mpi.h>
#include <stdio.h>

#include <fulgur/c.h>

static int rank;
static float inputs[5][6], targets[5][2], outputs[5][2];
static fulgur_array input = {.data = inputs, .type = FULGUR_FLOAT32, .rank = 2, .shape = {5, 6}};
static fulgur_array target = {.data = targets, .type = FULGUR_FLOAT32, .rank = 2, .shape = {5, 2}};
static fulgur_array output = {.data = outputs, .type = FULGUR_FLOAT32, .rank = 2, .shape = {5, 2}};

static FILE* report;

static void note(const char* what, int32_t status) {
  fprintf(report, "%s: %s\n", what, status == FULGUR_OK ? "ok" : fulgur_message());
}

static void check(int32_t status) {
  if (status == FULGUR_OK) return;
  fprintf(stderr, "%s\n", fulgur_message());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void make_batch(int64_t key) {
  for (int i = 0; i < 5; ++i) {
    for (int j = 0; j < 6; ++j) inputs[i][j] = sinf((float)(30 * key + 6 * i + j));
    for (int j = 0; j < 2; ++j) targets[i][j] = inputs[i][j] * inputs[i][j];
  }
}

/* Trains up to step 6 with a save after 3, and notes a prediction. */
static void run(const char* what, MPI_Comm ranks, const char* ckpt_path, const char* save_path) {
  fulgur_trainer trainer;
  const MPI_Fint communicator = MPI_Comm_c2f(ranks);
  check(fulgur_create(&trainer, "config.yaml", ranks == MPI_COMM_NULL ? NULL : &communicator, ckpt_path));
  int64_t first;
  check(fulgur_progress(trainer, &first, NULL));
  for (int64_t step = first; step < 6; ++step) {
    make_batch(2 * step + rank);
    check(fulgur_train(trainer, &input, 1, &target, 1));
    if (step == 2 && save_path) check(fulgur_save(trainer, save_path));
  }
  make_batch(100);
  check(fulgur_predict(trainer, &input, 1, &output, 1));
  check(fulgur_destroy(trainer));
  fprintf(report, "%s from: %d\n%s: %a %a\n", what, (int)first, what, outputs[0][0], outputs[4][1]);
}

static void fail_on_rank_one(void) {
  fulgur_trainer trainer;
  const MPI_Fint world = MPI_Comm_c2f(MPI_COMM_WORLD);
  note("config", fulgur_create(&trainer, rank == 1 ? "absent.yaml" : "config.yaml", &world, NULL));
  note("model", fulgur_create(&trainer, rank == 1 ? "without_model.yaml" : "config.yaml", &world, NULL));

  fulgur_array null = target;
  fulgur_array narrow = target;
  if (rank == 1) null.data = NULL;
  if (rank == 1) narrow.shape[1] = 1;
  for (int mistake = 0; mistake < 3; ++mistake) {
    check(fulgur_create(&trainer, "config.yaml", &world, NULL));
    check(fulgur_train(trainer, &input, 1, &target, 1));
    if (mistake == 0) note("null", fulgur_train(trainer, &input, 1, &null, 1));
    if (mistake == 1) note("prediction", fulgur_predict(trainer, &input, 1, &narrow, 1));
    if (mistake == 1) note("shape", fulgur_train(trainer, &input, 1, &narrow, 1));
    if (mistake == 2) note("path", fulgur_save(trainer, rank == 1 ? NULL : "never.ckpt"));
    check(fulgur_destroy(trainer));
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  report = fopen(rank == 0 ? "0.txt" : "1.txt", "w");
  fail_on_rank_one();
  run("together", MPI_COMM_WORLD, NULL, "restart.ckpt");
  run("resumed", MPI_COMM_WORLD, "restart.ckpt", NULL);
  run("subset", MPI_COMM_SELF, NULL, NULL);
  run("alone", MPI_COMM_NULL, NULL, NULL);
  fclose(report);
  MPI_Finalize();
  return 0;
}
