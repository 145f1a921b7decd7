! Fulgur for programs in Fortran 2018. Each function returns a status, and does what its namesake in fulgur/c.h does.
! Text may be padded with blanks.
module fulgur
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: fulgur_array, fulgur_trainer, fulgur_message_handler
  public :: fulgur_load, fulgur_create, fulgur_predict, fulgur_vjp, fulgur_train, fulgur_validate, fulgur_progress
  public :: fulgur_log, fulgur_metric, fulgur_learning_rate, fulgur_set_learning_rate, fulgur_save, fulgur_destroy
  public :: fulgur_message, fulgur_set_message_handler

  integer, parameter, public :: FULGUR_OK = 0, FULGUR_ERROR = 1, FULGUR_INTERRUPTED = 2
  integer, parameter, public :: FULGUR_LEVEL_INFO = 0, FULGUR_LEVEL_WARNING = 1, FULGUR_LEVEL_ERROR = 2

  integer, parameter :: max_rank = 7
  integer(c_int32_t), parameter :: float32 = 1, float64 = 2, int32 = 3, int64 = 4
  integer(c_int32_t), parameter :: c_order = 0, fortran_order = 1

  type :: fulgur_trainer
    private
    integer(c_int64_t) :: handle = 0
  end type

  type, bind(c) :: fulgur_array
    private
    type(c_ptr) :: data = c_null_ptr
    integer(c_int32_t) :: type = 0, rank = 0
    integer(c_int64_t) :: shape(max_rank) = 0, strides(max_rank) = 0
    integer(c_int32_t) :: order = 0, on_device = 0
  end type

  ! These take (trainer, x, y [, reversed]), and fulgur_vjp (trainer, x, y_gradient, x_gradient [, reversed]): real arrays
  ! of one kind and any ranks. Only a section with gaps is copied. The model sees their indices in the same order, so
  ! that the first counts the samples, or with `reversed` from the last to the first.
  !
  ! For anything else, each is a fulgur_array, or a list of them.
  interface fulgur_train
    module procedure train_float32, train_float64, train_arrays
  end interface

  interface fulgur_validate
    module procedure validate_float32, validate_float64, validate_arrays
  end interface

  interface fulgur_vjp
    module procedure vjp_float32, vjp_float64, vjp_arrays
  end interface

  interface fulgur_predict
    module procedure predict_float32, predict_float64, predict_arrays
  end interface

  ! fulgur_array(x [, reversed] [, on_device]) keeps the address of x. So that it is not that of a short-lived copy, the
  ! compiler asks for a contiguous variable with the attribute `target` or `pointer`.
  interface fulgur_array
    module procedure array_of_float32, array_of_float64, array_of_int32, array_of_int64
  end interface

  interface fulgur_log
    module procedure log_float32, log_float64
  end interface

  interface fulgur_set_learning_rate
    module procedure set_rate_float32, set_rate_float64
  end interface

  abstract interface
    subroutine fulgur_message_handler(level, message)
      integer, intent(in) :: level
      character(*), intent(in) :: message
    end subroutine

    integer(c_int32_t) function c_with_arrays(trainer, x, x_count, y, y_count) bind(c)
      import
      integer(c_int64_t), value :: trainer
      type(c_ptr), value :: x, y
      integer(c_int32_t), value :: x_count, y_count
    end function
  end interface

  procedure(c_with_arrays), bind(c, name="fulgur_train") :: c_train
  procedure(c_with_arrays), bind(c, name="fulgur_validate") :: c_validate
  procedure(c_with_arrays), bind(c, name="fulgur_predict") :: c_predict

  procedure(fulgur_message_handler), pointer :: message_handler => null()

  interface
    integer(c_int32_t) function c_load(model, path) bind(c, name="fulgur_load")
      import
      integer(c_int64_t), intent(out) :: model
      character(kind=c_char), intent(in) :: path(*)
    end function

    integer(c_int32_t) function c_create(trainer, config_path, communicator, ckpt_path) bind(c, name="fulgur_create")
      import
      integer(c_int64_t), intent(out) :: trainer
      character(kind=c_char), intent(in) :: config_path(*), ckpt_path(*)
      integer(c_int32_t), intent(in), optional :: communicator
    end function

    integer(c_int32_t) function c_vjp(model, x, x_count, dy, dy_count, dx, dx_count) bind(c, name="fulgur_vjp")
      import
      integer(c_int64_t), value :: model
      type(c_ptr), value :: x, dy, dx
      integer(c_int32_t), value :: x_count, dy_count, dx_count
    end function

    integer(c_int32_t) function c_learning_rate(trainer, rate) bind(c, name="fulgur_learning_rate")
      import
      integer(c_int64_t), value :: trainer
      real(c_double), intent(out) :: rate
    end function

    integer(c_int32_t) function c_set_learning_rate(trainer, rate) bind(c, name="fulgur_set_learning_rate")
      import
      integer(c_int64_t), value :: trainer
      real(c_double), value :: rate
    end function

    integer(c_int32_t) function c_set_message_handler(handler, context) bind(c, name="fulgur_set_message_handler")
      import
      type(c_funptr), value :: handler
      type(c_ptr), value :: context
    end function

    integer(c_int32_t) function c_progress(trainer, step, done) bind(c, name="fulgur_progress")
      import
      integer(c_int64_t), value :: trainer
      integer(c_int64_t), intent(inout), optional :: step
      integer(c_int32_t), intent(inout) :: done
    end function

    integer(c_int32_t) function c_log(trainer, name, value) bind(c, name="fulgur_log")
      import
      integer(c_int64_t), value :: trainer
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), value :: value
    end function

    integer(c_int32_t) function c_metric(trainer, name, value) bind(c, name="fulgur_metric")
      import
      integer(c_int64_t), value :: trainer
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), intent(out) :: value
    end function

    integer(c_int32_t) function c_save(trainer, path) bind(c, name="fulgur_save")
      import
      integer(c_int64_t), value :: trainer
      character(kind=c_char), intent(in) :: path(*)
    end function

    integer(c_int32_t) function c_destroy(trainer) bind(c, name="fulgur_destroy")
      import
      integer(c_int64_t), value :: trainer
    end function

    type(c_ptr) function c_message() bind(c, name="fulgur_message")
      import
    end function

    integer(c_size_t) function c_strlen(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  integer function fulgur_load(model, path) result(status)
    type(fulgur_trainer), intent(out) :: model
    character(*), intent(in) :: path

    status = c_load(model%handle, c_text(path))
  end function

  ! `communicator` is the integer of `use mpi`, or the MPI_VAL of a type(MPI_Comm).
  integer function fulgur_create(trainer, config_path, communicator, ckpt_path) result(status)
    type(fulgur_trainer), intent(out) :: trainer
    character(*), intent(in) :: config_path
    integer, intent(in), optional :: communicator
    character(*), intent(in), optional :: ckpt_path
    character(:, c_char), allocatable :: checkpoint

    checkpoint = c_null_char
    if (present(ckpt_path)) checkpoint = c_text(ckpt_path)
    if (present(communicator)) then
      status = c_create(trainer%handle, c_text(config_path), int(communicator, c_int32_t), checkpoint)
    else
      status = c_create(trainer%handle, c_text(config_path), ckpt_path=checkpoint)
    end if
  end function

  integer function train_float32(trainer, x, y, reversed) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_float), intent(in), contiguous, target :: x(..), y(..)
    logical, intent(in), optional :: reversed

    status = train_arrays(trainer, described(x, float32, reversed), described(y, float32, reversed))
  end function

  integer function train_float64(trainer, x, y, reversed) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_double), intent(in), contiguous, target :: x(..), y(..)
    logical, intent(in), optional :: reversed

    status = train_arrays(trainer, described(x, float64, reversed), described(y, float64, reversed))
  end function

  integer function train_arrays(trainer, x, y) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    type(fulgur_array), intent(in), contiguous, target :: x(..)
    type(fulgur_array), intent(in), contiguous, target, optional :: y(..)

    status = with_arrays(c_train, trainer, x, y)
  end function

  integer function validate_float32(trainer, x, y, reversed) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_float), intent(in), contiguous, target :: x(..), y(..)
    logical, intent(in), optional :: reversed

    status = validate_arrays(trainer, described(x, float32, reversed), described(y, float32, reversed))
  end function

  integer function validate_float64(trainer, x, y, reversed) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_double), intent(in), contiguous, target :: x(..), y(..)
    logical, intent(in), optional :: reversed

    status = validate_arrays(trainer, described(x, float64, reversed), described(y, float64, reversed))
  end function

  integer function validate_arrays(trainer, x, y) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    type(fulgur_array), intent(in), contiguous, target :: x(..)
    type(fulgur_array), intent(in), contiguous, target, optional :: y(..)

    status = with_arrays(c_validate, trainer, x, y)
  end function

  integer function predict_float32(trainer, x, y, reversed) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_float), intent(in), contiguous, target :: x(..)
    real(c_float), intent(inout), contiguous, target :: y(..)
    logical, intent(in), optional :: reversed

    status = predict_arrays(trainer, described(x, float32, reversed), described(y, float32, reversed))
  end function

  integer function predict_float64(trainer, x, y, reversed) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_double), intent(in), contiguous, target :: x(..)
    real(c_double), intent(inout), contiguous, target :: y(..)
    logical, intent(in), optional :: reversed

    status = predict_arrays(trainer, described(x, float64, reversed), described(y, float64, reversed))
  end function

  integer function predict_arrays(trainer, x, y) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    type(fulgur_array), intent(in), contiguous, target :: x(..), y(..)

    status = with_arrays(c_predict, trainer, x, y)
  end function

  integer function with_arrays(c_function, trainer, x, y) result(status)
    procedure(c_with_arrays) :: c_function
    type(fulgur_trainer), intent(in) :: trainer
    type(fulgur_array), intent(in), contiguous, target :: x(..)
    type(fulgur_array), intent(in), contiguous, target, optional :: y(..)

    if (present(y)) then
      status = c_function(trainer%handle, address_of(x), size(x, kind=c_int32_t), address_of(y), size(y, kind=c_int32_t))
    else
      status = c_function(trainer%handle, address_of(x), size(x, kind=c_int32_t), c_null_ptr, 0_c_int32_t)
    end if
  end function

  integer function vjp_float32(trainer, x, y_gradient, x_gradient, reversed) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_float), intent(in), contiguous, target :: x(..), y_gradient(..)
    real(c_float), intent(inout), contiguous, target :: x_gradient(..)
    logical, intent(in), optional :: reversed

    status = vjp_arrays(trainer, described(x, float32, reversed), described(y_gradient, float32, reversed), &
                        described(x_gradient, float32, reversed))
  end function

  integer function vjp_float64(trainer, x, y_gradient, x_gradient, reversed) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_double), intent(in), contiguous, target :: x(..), y_gradient(..)
    real(c_double), intent(inout), contiguous, target :: x_gradient(..)
    logical, intent(in), optional :: reversed

    status = vjp_arrays(trainer, described(x, float64, reversed), described(y_gradient, float64, reversed), &
                        described(x_gradient, float64, reversed))
  end function

  integer function vjp_arrays(trainer, x, y_gradient, x_gradient) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    type(fulgur_array), intent(in), contiguous, target :: x(..), y_gradient(..), x_gradient(..)

    status = c_vjp(trainer%handle, address_of(x), size(x, kind=c_int32_t), address_of(y_gradient), &
                   size(y_gradient, kind=c_int32_t), address_of(x_gradient), size(x_gradient, kind=c_int32_t))
  end function

  integer function fulgur_progress(trainer, step, done) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    integer(c_int64_t), intent(out), optional :: step
    logical, intent(out), optional :: done
    integer(c_int32_t) :: has_ended

    if (present(step)) step = 0
    has_ended = 1
    status = c_progress(trainer%handle, step, has_ended)
    if (present(done)) done = has_ended /= 0
  end function

  integer function log_float32(trainer, name, value) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    character(*), intent(in) :: name
    real(c_float), intent(in) :: value

    status = log_float64(trainer, name, real(value, c_double))
  end function

  integer function log_float64(trainer, name, value) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    character(*), intent(in) :: name
    real(c_double), intent(in) :: value

    status = c_log(trainer%handle, c_text(name), value)
  end function

  integer function fulgur_metric(trainer, name, value) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    character(*), intent(in) :: name
    real(c_double), intent(out) :: value

    status = c_metric(trainer%handle, c_text(name), value)
  end function

  integer function fulgur_learning_rate(trainer, rate) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_double), intent(out) :: rate

    status = c_learning_rate(trainer%handle, rate)
  end function

  integer function set_rate_float32(trainer, rate) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_float), intent(in) :: rate

    status = set_rate_float64(trainer, real(rate, c_double))
  end function

  integer function set_rate_float64(trainer, rate) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    real(c_double), intent(in) :: rate

    status = c_set_learning_rate(trainer%handle, rate)
  end function

  integer function fulgur_save(trainer, path) result(status)
    type(fulgur_trainer), intent(in) :: trainer
    character(*), intent(in) :: path

    status = c_save(trainer%handle, c_text(path))
  end function

  integer function fulgur_destroy(trainer) result(status)
    type(fulgur_trainer), intent(in) :: trainer

    status = c_destroy(trainer%handle)
  end function

  function fulgur_message() result(message)
    character(:), allocatable :: message

    message = text_at(c_message())
  end function

  ! Without a handler, messages go to standard error again.
  integer function fulgur_set_message_handler(handler) result(status)
    procedure(fulgur_message_handler), optional :: handler

    status = c_set_message_handler(c_null_funptr, c_null_ptr)
    if (.not. present(handler)) return
    message_handler => handler
    status = c_set_message_handler(c_funloc(pass_message_on), c_null_ptr)
  end function

  subroutine pass_message_on(level, message, context) bind(c, name="")
    integer(c_int32_t), value :: level
    type(c_ptr), value :: message, context

    if (.not. c_associated(context)) call message_handler(int(level), text_at(message))
  end subroutine

  function text_at(address) result(text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)

    call c_f_pointer(address, letters, [c_strlen(address)])
    text = transfer(letters, repeat(" ", size(letters)))
  end function

  type(fulgur_array) function array_of_float32(x, reversed, on_device) result(array)
    real(c_float), intent(in), contiguous, pointer :: x(..)
    logical, intent(in), optional :: reversed, on_device

    if (associated(x)) array = described(x, float32, reversed, on_device)
  end function

  type(fulgur_array) function array_of_float64(x, reversed, on_device) result(array)
    real(c_double), intent(in), contiguous, pointer :: x(..)
    logical, intent(in), optional :: reversed, on_device

    if (associated(x)) array = described(x, float64, reversed, on_device)
  end function

  type(fulgur_array) function array_of_int32(x, reversed, on_device) result(array)
    integer(c_int32_t), intent(in), contiguous, pointer :: x(..)
    logical, intent(in), optional :: reversed, on_device

    if (associated(x)) array = described(x, int32, reversed, on_device)
  end function

  type(fulgur_array) function array_of_int64(x, reversed, on_device) result(array)
    integer(c_int64_t), intent(in), contiguous, pointer :: x(..)
    logical, intent(in), optional :: reversed, on_device

    if (associated(x)) array = described(x, int64, reversed, on_device)
  end function

  ! x is contiguous. What can't be described is left for the call that receives it to refuse, with a message.
  type(fulgur_array) function described(x, type, reversed, on_device) result(array)
    type(*), intent(in), target :: x(..)
    integer(c_int32_t), intent(in) :: type
    logical, intent(in), optional :: reversed, on_device
    integer :: dim

    array%data = address_of(x)
    array%type = type
    array%rank = int(rank(x), c_int32_t)
    do dim = 1, min(rank(x), max_rank)
      array%shape(dim) = size(x, merge(rank(x) + 1 - dim, dim, is_set(reversed)), c_int64_t)
    end do
    array%order = merge(c_order, fortran_order, is_set(reversed))
    if (is_set(on_device)) array%on_device = 1
  end function

  type(c_ptr) function address_of(x)
    type(*), intent(in), target :: x(..)

    address_of = c_null_ptr
    if (size(x, kind=c_int64_t) > 0) address_of = c_loc(x)
  end function

  logical function is_set(flag)
    logical, intent(in), optional :: flag

    is_set = .false.
    if (present(flag)) is_set = flag
  end function

  function c_text(text)
    character(*), intent(in) :: text
    character(:, c_char), allocatable :: c_text

    c_text = trim(text) // c_null_char
  end function

end module
