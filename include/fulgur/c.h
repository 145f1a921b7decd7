/* Fulgur for programs in C99, and for any language that can call C. Link with `pkg-config --libs fulgur`.
 *
 * Any threads may predict at once. The other calls of a trainer stay on the thread that created it. With a
 * communicator, all of its ranks make the collective calls together, and those then fail on all ranks or on none. No
 * call starts or ends a process. */
#ifndef FULGUR_C_H
#define FULGUR_C_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C */

/* What a call returns. More kinds of failure may be added, so compare with FULGUR_OK. */
enum {
  FULGUR_OK = 0,
  FULGUR_ERROR = 1,
  /* With `handle_signals` in the config, a signal has ended training. A checkpoint was saved. */
  FULGUR_INTERRUPTED = 2
};

enum { FULGUR_FLOAT32 = 1, FULGUR_FLOAT64 = 2, FULGUR_INT32 = 3, FULGUR_INT64 = 4 };

/* In memory, the last index varies fastest in C's order, and the first in Fortran's. */
enum { FULGUR_C_ORDER = 0, FULGUR_FORTRAN_ORDER = 1 };

enum { FULGUR_MAX_RANK = 7 };

/* Describes memory of yours, which is borrowed for the length of one call. Leave the fields that you don't need at 0:
 *
 *     fulgur_array x = {.data = windows, .type = FULGUR_FLOAT32, .rank = 2, .shape = {samples, 9}}; */
typedef struct fulgur_array {
  /* The element whose indices are all 0. */
  void* data;
  int32_t type;
  /* The number of dimensions. */
  int32_t rank;
  /* As the model sees it, in either order: the first dimension counts the samples, of which there may be none. */
  int64_t shape[FULGUR_MAX_RANK];
  /* For an array with gaps: the bytes from one element to the next, in each dimension. They replace `order`. */
  int64_t strides[FULGUR_MAX_RANK];
  int32_t order;
  /* 1 if `data` is in the memory of the trainer's GPU. */
  int32_t on_device;
} fulgur_array;

/* Names a trainer, or a model that only predicts. It is never 0, and no number is used twice. */
typedef int64_t fulgur_trainer;

/* Opens a model's file, a checkpoint, or the best in a run's folder, for fulgur_predict, fulgur_vjp and fulgur_destroy.
 * It writes no file and takes no lock. The model runs on the CPU, on the calling thread. On failure, `*model` is 0. */
int32_t fulgur_load(fulgur_trainer* model, const char* path);

/* Collective. Makes a trainer as the YAML file at `config_path` says. It writes nothing until it trains or saves. On
 * failure, `*trainer` is 0.
 *
 * `communicator` points to the result of `MPI_Comm_c2f`. If it is NULL, this process trains alone.
 * `ckpt_path` is a checkpoint to resume from, or "last". If it is NULL or empty, the config's counts. */
int32_t fulgur_create(fulgur_trainer* trainer, const char* config_path, const int32_t* communicator,
                      const char* ckpt_path);

/* Writes the model's first outputs into `outputs`. Training is not affected, also not by a failure. */
int32_t fulgur_predict(fulgur_trainer model, const fulgur_array* inputs, int32_t input_count,
                       const fulgur_array* outputs, int32_t output_count);

/* The vector-Jacobian product. Writes into `input_gradients`, for the first inputs, the derivatives of the sum of the
 * first outputs times `output_gradients`. Those by integers are 0. */
int32_t fulgur_vjp(fulgur_trainer model, const fulgur_array* inputs, int32_t input_count,
                   const fulgur_array* output_gradients, int32_t output_count, const fulgur_array* input_gradients,
                   int32_t input_gradient_count);

/* Collective. Trains on one batch, and then logs and saves as is due. There is a target for each of the model's first
 * outputs, other than one named "loss". One named "logits" always has a target.
 *
 * A batch with NaN or infinity on any rank changes nothing, and is counted in "skipped_steps". After a batch that is
 * refused or a save that has failed, training can go on. */
int32_t fulgur_train(fulgur_trainer trainer, const fulgur_array* inputs, int32_t input_count,
                     const fulgur_array* targets, int32_t target_count);

/* Collective. Logs "val_loss" and the config's metrics for the samples of all ranks. Callbacks act on them. */
int32_t fulgur_validate(fulgur_trainer trainer, const fulgur_array* inputs, int32_t input_count,
                        const fulgur_array* targets, int32_t target_count);

/* `*step` counts the batches that fulgur_train has taken, with those before a resume. `*done` is 1 once training has
 * ended, by a limit, a callback or a failure, and otherwise 0. Either pointer may be NULL. */
int32_t fulgur_progress(fulgur_trainer trainer, int64_t* step, int32_t* done);

/* Sends a value to the loggers, which only rank 0 has. Callbacks act on it before the weights change. */
int32_t fulgur_log(fulgur_trainer trainer, const char* name, double value);

/* The latest value of "train_loss", "val_loss", or anything else that was logged. */
int32_t fulgur_metric(fulgur_trainer trainer, const char* name, double* value);

/* Of the first group of parameters. The second is collective, and changes the other groups in proportion. It is refused
 * if the config has a scheduler. */
int32_t fulgur_learning_rate(fulgur_trainer trainer, double* rate);
int32_t fulgur_set_learning_rate(fulgur_trainer trainer, double rate);

/* Collective. Returns once the checkpoint is on the disk. */
int32_t fulgur_save(fulgur_trainer trainer, const char* path);

/* Collective for a trainer. Finishes training, which writes out the logs and a checkpoint of the last step. Even if
 * that fails, the handle is gone. It does nothing for 0. Call it before `MPI_Finalize`. */
int32_t fulgur_destroy(fulgur_trainer trainer);

enum { FULGUR_LEVEL_INFO = 0, FULGUR_LEVEL_WARNING = 1, FULGUR_LEVEL_ERROR = 2 };

typedef void (*fulgur_message_handler)(int32_t level, const char* message, void* context);

/* From now on, what Fulgur would write to standard error goes to `handler`, with `context`. NULL puts standard error
 * back. Any thread may call it, one at a time. It must not call Fulgur. */
int32_t fulgur_set_message_handler(fulgur_message_handler handler, void* context);

/* Why the latest call that failed on this thread did so, in UTF-8. Never NULL, and valid until the next one fails. */
const char* fulgur_message(void);

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
