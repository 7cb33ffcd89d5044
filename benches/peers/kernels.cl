// The same algorithms as src/kernels, for PoCL. Each is built alone, with its name defined.

#define ARGUMENTS ulong n, global const float* restrict a, global const float* restrict b, global float* restrict out

#ifdef KERNEL_saxpy
kernel void saxpy(ARGUMENTS) {
    size_t i = get_global_id(0);
    out[i] += 0.5f * a[i];
}
#endif

#ifdef KERNEL_gelu
kernel void gelu(ARGUMENTS) {
    size_t i = get_global_id(0);
    float v = a[i];
    out[i] = 0.5f * v * (1.0f + tanh(0.7978846f * (v + 0.044715f * v * v * v)));
}
#endif

#ifdef KERNEL_sum
kernel void sum(ARGUMENTS) {
    local float partial[256];
    size_t t = get_local_id(0);
    partial[t] = a[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t span = 128; span > 0; span /= 2) {
        if (t < span) partial[t] += partial[t + span];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0) out[get_group_id(0)] = partial[0];
}
#endif

#ifdef KERNEL_softmax
kernel void softmax(ARGUMENTS) {
    local float partial[256];
    size_t t = get_local_id(0), row = get_group_id(0) * n;

    float most = -MAXFLOAT;
    for (size_t i = t; i < n; i += 256) most = fmax(most, a[row + i]);
    partial[t] = most;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t span = 128; span > 0; span /= 2) {
        if (t < span) partial[t] = fmax(partial[t], partial[t + span]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    most = partial[0];
    barrier(CLK_LOCAL_MEM_FENCE);

    float total = 0.0f;
    for (size_t i = t; i < n; i += 256) total += exp(a[row + i] - most);
    partial[t] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t span = 128; span > 0; span /= 2) {
        if (t < span) partial[t] += partial[t + span];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    float scale = 1.0f / partial[0];
    for (size_t i = t; i < n; i += 256) out[row + i] = exp(a[row + i] - most) * scale;
}
#endif

#ifdef KERNEL_stencil
kernel void stencil(ARGUMENTS) {
    size_t x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    if (x > 0 && y > 0 && x + 1 < n && y + 1 < n)
        out[i] = 0.2f * (a[i] + a[i - 1] + a[i + 1] + a[i - n] + a[i + n]);
}
#endif

#ifdef KERNEL_matmul
kernel void matmul(ARGUMENTS) {
    local float a_tile[256], b_tile[256];
    size_t x = get_local_id(0), y = get_local_id(1);
    size_t column = get_global_id(0), row = get_global_id(1);
    float total = 0.0f;
    for (size_t tile = 0; tile < n / 16; tile++) {
        a_tile[y * 16 + x] = a[row * n + tile * 16 + x];
        b_tile[y * 16 + x] = b[(tile * 16 + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (size_t k = 0; k < 16; k++) total += a_tile[y * 16 + k] * b_tile[k * 16 + x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[row * n + column] = total;
}
#endif

#ifdef KERNEL_mandelbrot
kernel void mandelbrot(ARGUMENTS) {
    size_t column = get_global_id(0), row = get_global_id(1);
    float scale = 3.0f / n, cx = column * scale - 2.25f, cy = row * scale - 1.5f, x = 0, y = 0;
    uint steps = 0;
    while (steps < 256 && x * x + y * y <= 4.0f) {
        float next = x * x + (cx - y * y);
        y = (x + x) * y + cy;
        x = next;
        steps++;
    }
    out[row * n + column] = steps;
}
#endif

#ifdef KERNEL_histogram
kernel void histogram(ARGUMENTS) {
    local uint bins[256];
    size_t t = get_local_id(0), first = get_group_id(0) * 256 * 64;
    bins[t] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t i = 0; i < 64; i++) {
        uint bin = (a[first + i * 256 + t] + 2.0f) * 64.0f;
        atomic_inc(&bins[min(bin, 255u)]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = bins[t];
}
#endif

#ifdef KERNEL_nbody
kernel void nbody(ARGUMENTS) {
    size_t i = get_global_id(0);
    float x = a[4 * i], y = a[4 * i + 1], z = a[4 * i + 2], ax = 0, ay = 0, az = 0;
    for (size_t j = 0; j < n; j++) {
        float dx = a[4 * j] - x, dy = a[4 * j + 1] - y, dz = a[4 * j + 2] - z;
        float square = dx * dx + (dy * dy + (dz * dz + 0.01f));
        float pull = a[4 * j + 3] / (square * sqrt(square));
        ax += dx * pull;
        ay += dy * pull;
        az += dz * pull;
    }
    out[3 * i] = ax;
    out[3 * i + 1] = ay;
    out[3 * i + 2] = az;
}
#endif
