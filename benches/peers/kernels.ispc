// The same algorithms as src/kernels, for ISPC. Each fills the `count` elements of `out`, which
// stand at `first` in the whole output.

#define ARGUMENTS uniform int n, uniform const float a[], uniform float out[], uniform int first, uniform int count

// ISPC has no tanh, so this goes through exp, which is less exact near zero.
export void gelu(ARGUMENTS) {
    foreach (i = 0 ... count) {
        float v = a[first + i];
        float t = 1.0f - 2.0f / (exp(2.0f * 0.7978846f * (v + 0.044715f * v * v * v)) + 1.0f);
        out[i] = 0.5f * v * (1.0f + t);
    }
}

export void mandelbrot(ARGUMENTS) {
    uniform float scale = 3.0f / n;
    for (uniform int row = 0; row < count / n; row++) {
        foreach (column = 0 ... n) {
            float cx = column * scale - 2.25f, cy = (first / n + row) * scale - 1.5f, x = 0, y = 0;
            int steps = 0;
            for (; steps < 256; steps++) {
                if (x * x + y * y > 4.0f) break;
                float next = x * x + (cx - y * y), next_y = (x + x) * y + cy;
                unmasked {
                    x = next;
                    y = next_y;
                }
            }
            out[row * n + column] = steps;
        }
    }
}

export void nbody(ARGUMENTS) {
    foreach (k = 0 ... count / 3) {
        int i = first / 3 + k;
        float x = a[4 * i], y = a[4 * i + 1], z = a[4 * i + 2], ax = 0, ay = 0, az = 0;
        for (uniform int j = 0; j < n; j++) {
            float dx = a[4 * j] - x, dy = a[4 * j + 1] - y, dz = a[4 * j + 2] - z;
            float square = dx * dx + (dy * dy + (dz * dz + 0.01f));
            float pull = a[4 * j + 3] / (square * sqrt(square));
            ax += dx * pull;
            ay += dy * pull;
            az += dz * pull;
        }
        out[3 * k] = ax;
        out[3 * k + 1] = ay;
        out[3 * k + 2] = az;
    }
}
