extern "C" __global__ void stencil(size_t n, const float* __restrict__ a, const float*, float* __restrict__ b) {
    unsigned side = n;
    unsigned x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x > 0 && y > 0 && x + 1 < side && y + 1 < side) {
        unsigned i = y * side + x;
        b[i] = 0.2f * (a[i] + a[i - 1] + a[i + 1] + a[i - side] + a[i + side]);
    }
}
