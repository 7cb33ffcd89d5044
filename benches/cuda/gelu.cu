extern "C" __global__ void gelu(size_t n, const float* __restrict__ x, const float*, float* __restrict__ y) {
    size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float v = x[i];
    y[i] = 0.5f * v * (1.0f + tanhf(0.7978846f * (v + 0.044715f * v * v * v)));
}
