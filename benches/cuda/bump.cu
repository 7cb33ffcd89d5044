extern "C" __global__ void bump(unsigned* counts) {
    counts[blockIdx.x * blockDim.x + threadIdx.x] += 1;
}
