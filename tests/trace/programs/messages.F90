! Rank 0 sends rank 1 six messages. BINDING chooses among Fortran's three ways to call MPI.
program messages
#if BINDING == 2008
  use mpi_f08
  type(MPI_Request) :: request
  type(MPI_Comm) :: backward
#else
#if BINDING == 90
  use mpi
#else
  include 'mpif.h'
#endif
  integer :: request, backward
#endif
  integer :: rank, error, i, numbers(10) = 0

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, backward, error)
  if (rank == 0) then
    do i = 1, 5
      call MPI_Send(numbers, 10, MPI_INTEGER, 1, 1, MPI_COMM_WORLD, error)
    end do
    call MPI_Isend(numbers, 2, MPI_INTEGER, 0, 2, backward, request, error)
  else
    do i = 1, 5
      call MPI_Recv(numbers, 10, MPI_INTEGER, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    end do
    call MPI_Irecv(numbers, 10, MPI_INTEGER, MPI_ANY_SOURCE, 2, backward, request, error)
  end if
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Allreduce(MPI_IN_PLACE, numbers, 3, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
