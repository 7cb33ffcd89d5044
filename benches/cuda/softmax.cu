extern "C" __global__ void softmax(size_t n, const float* __restrict__ x, const float*, float* __restrict__ y) {
    __shared__ float partial[256];
    unsigned t = threadIdx.x, width = n, row = blockIdx.x * width;

    float most = -3.4028235e38f;
    for (unsigned i = t; i < width; i += 256) most = fmaxf(most, x[row + i]);
    partial[t] = most;
    __syncthreads();
    for (unsigned step = 0; step < 8; step++) {
        unsigned half = 128 >> step;
        if (t < half) partial[t] = fmaxf(partial[t], partial[t + half]);
        __syncthreads();
    }
    most = partial[0];
    __syncthreads();

    float total = 0.0f;
    for (unsigned i = t; i < width; i += 256) total += expf(x[row + i] - most);
    partial[t] = total;
    __syncthreads();
    for (unsigned step = 0; step < 8; step++) {
        unsigned half = 128 >> step;
        if (t < half) partial[t] += partial[t + half];
        __syncthreads();
    }

    float scale = 1.0f / partial[0];
    for (unsigned i = t; i < width; i += 256) y[row + i] = expf(x[row + i] - most) * scale;
}
