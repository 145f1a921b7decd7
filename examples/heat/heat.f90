! Heat spreads in a ring that is warmed and cooled at random, and of which each rank has an arc of another length.
! A network learns on the side to leap over four time steps. A production run then loads it, lets it run on its own,
! and compares it with the solver.
!
! Usage: mpiexec -n 2 heat_fortran [CONFIG]
program heat
  use, intrinsic :: iso_fortran_env, only: dp => real64, error_unit, int64
  use mpi_f08
  use fulgur
  implicit none

  integer, parameter :: cells = 512, leaps = 2000, trial_leaps = 5
  ! The time steps in a leap, and so the cells that heat can travel in one.
  integer, parameter :: reach = 4
  character(*), parameter :: trained = "fulgur_logs/heat.ckpt"

  real(dp), allocatable :: u(:), windows(:, :), change(:)
  character(4096) :: config = "examples/heat/heat.yaml"
  type(fulgur_trainer) :: trainer
  logical :: learning
  integer :: rank, ranks, first, n, leap, ending

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  if (command_argument_count() > 0) call get_command_argument(1, config)
  if (first_cell_of(1) < reach) error stop "the ring is too small for so many ranks"
  first = first_cell_of(rank)
  n = first_cell_of(rank + 1) - first
  allocate (u(1 - reach:n + reach), windows(n, -reach:reach), change(n), source=0.0_dp)

  learning = succeeds(fulgur_create(trainer, config, MPI_COMM_WORLD%MPI_VAL))
  do leap = 1, leaps
    call stir(u, leap)
    call look(u, windows)
    call solve(u)
    change = u(1:n) - windows(:, 0)
    ! The network has not seen this leap yet.
    if (learning .and. mod(leap, 100) == 0) learning = succeeds(fulgur_validate(trainer, windows, change))
    if (learning) learning = succeeds(fulgur_train(trainer, windows, change))
  end do
  if (learning) learning = succeeds(fulgur_save(trainer, trained))
  ending = fulgur_destroy(trainer)
  if (learning) learning = succeeds(ending)
  call show("root mean square of the temperature", root_mean_square(u(1:n)))
  if (learning) call run_in_production()
  call MPI_Finalize()

contains

  ! The arcs grow with the rank.
  integer function first_cell_of(of_rank)
    integer, intent(in) :: of_rank

    first_cell_of = cells * of_rank * (of_rank + 1) / (ranks * (ranks + 1))
  end function

  ! The solver is worth more than the model, so a failure is only reported.
  logical function succeeds(status)
    integer, intent(in) :: status

    succeeds = status == FULGUR_OK
    if (.not. succeeds .and. rank == 0) write (error_unit, "(2a)") "going on without a surrogate: ", fulgur_message()
  end function

  ! Fills the halo from the two neighbours.
  subroutine exchange(u)
    real(dp), intent(inout) :: u(1 - reach:n + reach)
    integer :: left, right

    left = modulo(rank - 1, ranks)
    right = modulo(rank + 1, ranks)
    call MPI_Sendrecv(u(1:reach), reach, MPI_DOUBLE_PRECISION, left, 0, u(n + 1:), reach, MPI_DOUBLE_PRECISION, &
                      right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    call MPI_Sendrecv(u(n - reach + 1:n), reach, MPI_DOUBLE_PRECISION, right, 0, u(:0), reach, MPI_DOUBLE_PRECISION, &
                      left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  end subroutine

  ! One leap, in explicit steps. Warm cells conduct better.
  subroutine solve(u)
    real(dp), intent(inout) :: u(1 - reach:n + reach)
    real(dp) :: flux(0:n)
    integer :: step

    do step = 1, reach
      call exchange(u)
      flux = (0.1_dp + 0.05_dp * tanh(u(0:n) + u(1:n + 1))) * (u(1:n + 1) - u(0:n))
      u(1:n) = u(1:n) + flux(1:n) - flux(0:n - 1)
    end do
  end subroutine

  ! Cools the ring, and adds noise that is the same on any number of ranks.
  subroutine stir(u, leap)
    real(dp), intent(inout) :: u(1 - reach:n + reach)
    integer, intent(in) :: leap
    integer(int64), parameter :: prime = 2147483647
    integer(int64) :: key
    integer :: i

    do i = 1, n
      key = mod(48271_int64 * (leap * cells + first + i), prime)
      key = mod(key * key, prime)
      u(i) = 0.8_dp * u(i) + real(mod(key * key, prime), dp) / prime - 0.5_dp
    end do
  end subroutine

  ! The network's input: each cell with those that can affect it in one leap.
  subroutine look(u, windows)
    real(dp), intent(inout) :: u(1 - reach:n + reach)
    real(dp), intent(out) :: windows(n, -reach:reach)
    integer :: offset

    call exchange(u)
    do offset = -reach, reach
      windows(:, offset) = u(1 + offset:n + offset)
    end do
  end subroutine

  subroutine run_in_production()
    real(dp) :: solved(1 - reach:n + reach), learned(1 - reach:n + reach), error
    type(fulgur_trainer) :: model
    logical :: predicting
    integer :: trial

    predicting = succeeds(fulgur_load(model, trained))
    call stir(u, leaps + 1)
    solved = u
    learned = u
    do trial = 1, trial_leaps
      call solve(solved)
      call look(learned, windows)
      if (predicting) predicting = succeeds(fulgur_predict(model, windows, change))
      if (predicting) learned(1:n) = learned(1:n) + change
    end do
    ending = fulgur_destroy(model)
    ! Loading and predicting are each rank's own business.
    call MPI_Allreduce(MPI_IN_PLACE, predicting, 1, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD)
    error = root_mean_square(learned(1:n) - solved(1:n))
    error = error / root_mean_square(solved(1:n) - u(1:n))
    if (predicting) call show("error of the surrogate, as a share of the change", error)
  end subroutine

  real(dp) function root_mean_square(values)
    real(dp), intent(in) :: values(:)
    real(dp) :: total

    call MPI_Allreduce(sum(values**2), total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
    root_mean_square = sqrt(total / cells)
  end function

  subroutine show(name, value)
    character(*), intent(in) :: name
    real(dp), intent(in) :: value

    if (rank == 0) print "(2a, f9.6)", name, ":", value
  end subroutine

end program
