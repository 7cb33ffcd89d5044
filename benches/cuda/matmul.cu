extern "C" __global__ void matmul(
    size_t n, const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c) {
    __shared__ float a_tile[256], b_tile[256];
    unsigned side = n, x = threadIdx.x, y = threadIdx.y;
    unsigned column = blockIdx.x * 16 + x, row = blockIdx.y * 16 + y;
    float total = 0.0f;
    for (unsigned tile = 0; tile < side / 16; tile++) {
        a_tile[y * 16 + x] = a[row * side + tile * 16 + x];
        b_tile[y * 16 + x] = b[(tile * 16 + y) * side + column];
        __syncthreads();
        for (unsigned k = 0; k < 16; k++) total += a_tile[y * 16 + k] * b_tile[k * 16 + x];
        __syncthreads();
    }
    c[row * side + column] = total;
}
