! A model whose step calls Python through py2fgen. That takes 20 ms longer on rank 1.
program model
  use, intrinsic :: iso_c_binding
  use mpi
  use plugin
  implicit none
  integer :: rank, step, error, value
  integer(c_int) :: outcome, milliseconds(1)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  milliseconds = merge(32, 12, rank == 1)
  do step = 1, 20
    call solve(milliseconds, outcome)
    call MPI_Allreduce(rank, value, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  end do
  call MPI_Finalize(error)
end program
