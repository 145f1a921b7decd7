module listener
  implicit none
  character(:), allocatable :: heard
  integer :: heard_level = -1
contains
  subroutine listen(level, message)
    integer, intent(in) :: level
    character(*), intent(in) :: message

    heard_level = level
    heard = message
  end subroutine
end module

! Calls each function of the Fortran module. The config's model takes [n, 6], and returns [n, 2] and [n, 8].
program module_subject
  use, intrinsic :: iso_c_binding
  use fulgur
  use listener
  implicit none

  type :: cell
    integer :: tag = 7
    real(c_float) :: value = 0
  end type

  type(fulgur_trainer) :: trainer, never_created
  character(200) :: config, saved = "with blanks.ckpt", name = "energy"
  real(c_float), target :: x(5, 6), y(5, 2), expected(5, 2)
  real(c_double) :: value
  integer(c_int64_t) :: step
  logical :: done
  integer :: i

  call get_command_argument(1, config)
  x = reshape([(sin(real(i)), i = 0, 29)], [5, 6], order=[2, 1])
  y = x(:, 1:2)**2
  call expect(fulgur_message() == "", "no message at first")
  call refused(fulgur_train(never_created, x, y), "0 is no trainer")
  call refused(fulgur_create(trainer, "absent.yaml   "), '"absent.yaml"')

  call ok(fulgur_create(trainer, config))
  call ok(fulgur_predict(trainer, x, expected))
  call check_layouts()
  call check_lists()
  call check_mistakes()

  call ok(fulgur_train(trainer, x, y))
  call ok(fulgur_log(trainer, name, 1.5))
  call ok(fulgur_log(trainer, "mass", 0.1_c_double))
  call ok(fulgur_metric(trainer, name, value))
  call expect(abs(value - 1.5) <= 0, "the logged value")
  call ok(fulgur_save(trainer, saved))
  call ok(fulgur_train(trainer, x, y))
  call ok(fulgur_predict(trainer, x, expected))
  call ok(fulgur_destroy(trainer))
  call refused(fulgur_destroy(trainer), "has been destroyed")

  do i = 1, 4
    call resume_and_train(i)
  end do
  call check_learning()
  call check_loading()

contains

  subroutine check_learning()
    call ok(fulgur_set_message_handler(listen))
    call ok(fulgur_create(trainer, config, ckpt_path=saved))
    call ok(fulgur_set_message_handler())
    call expect(heard_level == FULGUR_LEVEL_INFO .and. index(heard, "resuming from") == 1, "the message")
    call ok(fulgur_set_learning_rate(trainer, 0.25))
    call ok(fulgur_learning_rate(trainer, value))
    call expect(abs(value - 0.25) <= 0, "the learning rate")
    call ok(fulgur_train(trainer, x(:0, :), y(:0, :)))
    call ok(fulgur_predict(trainer, x, expected))
    call ok(fulgur_validate(trainer, real(x, c_double), real(y, c_double)))
    call ok(fulgur_metric(trainer, "val_loss", value))
    call expect(abs(value - sum((expected - y)**2) / size(y)) < 1e-5, "the validation's loss")
    call ok(fulgur_destroy(trainer))
  end subroutine

  subroutine check_loading()
    real(c_float) :: result(5, 2), gradient(5, 6), transposed(6, 5)

    call refused(fulgur_load(trainer, "absent.pt2  "), '"absent.pt2"')
    call ok(fulgur_load(trainer, saved))
    call ok(fulgur_predict(trainer, x, result))
    call expect(near(result, expected), "the loaded weights")
    call ok(fulgur_vjp(trainer, x, y, gradient))
    call ok(fulgur_vjp(trainer, transpose(x), transpose(y), transposed, reversed=.true.))
    call expect(any(abs(gradient) > 0) .and. near(gradient, transpose(transposed)), "the gradient in either order")
    call ok(fulgur_destroy(trainer))
  end subroutine

  subroutine check_layouts()
    real(c_float) :: haloed(0:6, 0:7), written(0:6, 0:3), turned(2, 5)
    real(c_double) :: wide(5, 2)
    type(cell) :: cells(5, 6), results(5, 2)

    haloed = 9
    haloed(1:5, 1:6) = x
    written = 9
    call ok(fulgur_predict(trainer, haloed(1:5, 1:6), written(1:5, 1:2)))
    call expect(near(written(1:5, 1:2), expected) .and. count(written > 8.9) == 18, "an interior")
    call ok(fulgur_predict(trainer, x(5:1:-1, :), written(5:1:-1, ::3)))
    call expect(near(written(1:5, ::3), expected), "backward strides")
    call through_dummies(haloed(1:5, 1:6), written(2:, 2:))
    call expect(near(written(2:, 2:), expected), "assumed shapes")
    call ok(fulgur_predict(trainer, transpose(x), turned, reversed=.true.))
    call expect(near(transpose(turned), expected), "reversed")
    call ok(fulgur_predict(trainer, real(x, c_double), wide))
    call expect(near(real(wide), expected), "an expression")
    cells%value = x
    call ok(fulgur_predict(trainer, cells%value, results%value))
    call expect(near(results%value, expected) .and. all(results%tag == 7), "a component")
  end subroutine

  subroutine through_dummies(input, output)
    real(c_float), intent(in) :: input(:, :)
    real(c_float), intent(inout) :: output(:, :)

    call ok(fulgur_predict(trainer, input, output))
  end subroutine

  subroutine check_lists()
    real(c_double), allocatable, target :: both(:, :)
    real(c_float), target :: shares(8, 5)
    integer(c_int32_t), target :: narrow(5, 6)
    integer(c_int64_t), target :: wide(5, 6)
    real(c_float) :: of_reals(5, 2)

    allocate (both(-2:2, 4), source=0.0_c_double)
    call ok(fulgur_predict(trainer, fulgur_array(x), [fulgur_array(both(:, 3:4)), fulgur_array(shares, .true.)]))
    call expect(near(real(both(:, 3:4)), expected) .and. all(abs(sum(shares, 1) - 1) < 1e-5), "two outputs")
    narrow = nint(3 * x)
    wide = narrow
    call ok(fulgur_predict(trainer, real(narrow), of_reals))
    call ok(fulgur_predict(trainer, fulgur_array(narrow), fulgur_array(both(:, 1:2))))
    call ok(fulgur_predict(trainer, fulgur_array(wide), fulgur_array(both(:, 3:4))))
    call expect(near(real(both(:, 1:2)), of_reals) .and. near(real(both(:, 3:4)), of_reals), "integers")
  end subroutine

  subroutine check_mistakes()
    real(c_float), contiguous, pointer :: nothing(:, :)
    real(c_float) :: turned(2, 5), deep(1, 1, 1, 1, 1, 1, 5, 6)

    nullify (nothing)
    turned = 3
    deep = 0
    call refused(fulgur_predict(trainer, x, turned), "has the shape [2, 5], and the model's has [5, 2]")
    call expect(all(abs(turned - 3) <= 0), "a refused output stays")
    call refused(fulgur_predict(trainer, x(:0, :), turned), "the model's has [0, 2]")
    call refused(fulgur_predict(trainer, deep, turned), "has the rank 8")
    call refused(fulgur_predict(trainer, fulgur_array(nothing), fulgur_array(y)), "null pointer")
    call refused(fulgur_predict(trainer, fulgur_array(x, on_device=.true.), fulgur_array(y)), "runs on the CPU")
    call refused(fulgur_log(trainer, "    ", 1.0), "name is empty")
  end subroutine

  ! Each way of passing the batch must repeat the second step.
  subroutine resume_and_train(way)
    integer, intent(in) :: way
    real(c_float) :: haloed(7, 6), result(5, 2)

    call ok(fulgur_create(trainer, config, ckpt_path=saved))
    call ok(fulgur_progress(trainer, step, done))
    call expect(step == 1 .and. .not. done, "the resumed step")
    haloed(2:6, :) = x
    if (way == 1) call ok(fulgur_train(trainer, haloed(2:6, :), x(:, 1:2)**2))
    if (way == 2) call ok(fulgur_train(trainer, real(x, c_double), real(y, c_double)))
    if (way == 3) call ok(fulgur_train(trainer, [fulgur_array(x)], [fulgur_array(y)]))
    if (way == 4) call ok(fulgur_train(trainer, transpose(x), transpose(y), reversed=.true.))
    call ok(fulgur_predict(trainer, x, result))
    call expect(near(result, expected), "the resumed weights")
    call refused(fulgur_train(trainer, fulgur_array(x)), "there is no target")
    call ok(fulgur_progress(trainer, done=done))
    call expect(.not. done, "a refusal ends nothing")
    call ok(fulgur_destroy(trainer))
  end subroutine

  logical function near(one, other)
    real(c_float), intent(in) :: one(:, :), other(:, :)

    near = all(abs(one - other) < 1e-5)
  end function

  subroutine ok(status)
    integer, intent(in) :: status

    call expect(status == FULGUR_OK, fulgur_message())
  end subroutine

  subroutine refused(status, words)
    integer, intent(in) :: status
    character(*), intent(in) :: words

    call expect(status == FULGUR_ERROR, words)
    call expect(index(fulgur_message(), words) > 0, fulgur_message())
  end subroutine

  subroutine expect(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what

    if (.not. condition) error stop what
  end subroutine

end program
