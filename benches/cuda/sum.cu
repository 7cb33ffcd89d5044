extern "C" __global__ void sum(size_t, const float* __restrict__ x, const float*, float* __restrict__ sums) {
    __shared__ float partial[256];
    unsigned t = threadIdx.x;
    partial[t] = x[blockIdx.x * 256 + t];
    __syncthreads();
    for (unsigned step = 0; step < 8; step++) {
        unsigned half = 128 >> step;
        if (t < half) partial[t] += partial[t + half];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = partial[0];
}
