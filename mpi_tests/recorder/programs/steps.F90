! The steps of steps.c in Fortran. -DBINDING=1, 2 or 3 chooses mpif.h, `use mpi` or `use mpi_f08`.
module halo
#if BINDING == 2
  use mpi
#elif BINDING == 3
  use mpi_f08
#endif
  implicit none
#if BINDING == 1
  include 'mpif.h'
#endif
contains
  subroutine exchange(rank)
    integer, intent(in) :: rank
    real(8), asynchronous :: edge(1), received(1)
    integer :: error
#if BINDING == 3
    type(MPI_Request) :: requests(2)
#else
    integer :: requests(2)
#endif
    edge = rank
    call MPI_Irecv(received, 1, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, requests(1), error)
    call MPI_Isend(edge, 1, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, requests(2), error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
    if (nint(received(1)) /= 1 - rank) error stop 9
  end subroutine
end module

program steps
  use halo
  implicit none
  interface
    subroutine usleep(microseconds) bind(c)
      use iso_c_binding
      integer(c_int), value :: microseconds
    end subroutine
  end interface
  integer :: rank, step, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do step = 1, 20
    call exchange(rank)
    call usleep(merge(25000, 5000, rank == 1))
  end do
  call MPI_Finalize(error)
end program
