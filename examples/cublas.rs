//! A cuBLAS matrix product between two Rust kernels, run live and then as a graph.
//!
//! It needs an NVIDIA GPU, and `libcublas` on the library path.

use std::error::Error;
use std::sync::{Arc, Mutex};

use cudarc::cublas::result::{self as blas, CublasError};
use cudarc::cublas::sys::{self, cublasOperation_t::CUBLAS_OP_N};
use millstream::interop::Arguments;
use millstream::prelude::*;

const N: usize = 256;

/// Small whole numbers, so that every sum is exact in any order.
#[device_fn]
fn entry(index: usize, seed: usize) -> f32 {
    (index * seed % 7) as f32 - 3.0
}

#[kernel]
fn generate(#[out] a: &mut [f32], #[out] b: &mut [f32]) {
    let i = global_id().x;
    a[i] = entry(i, 3);
    b[i] = entry(i, 5);
}

#[kernel]
fn add_positive(product: &[f32], total: &mut [f32]) {
    let i = global_id().x;
    total[i] += product[i].max(0.0);
}

/// A cuBLAS handle. The first call makes it, since a call has the device's context current.
#[derive(Default)]
struct Handle(sys::cublasHandle_t);

// SAFETY: a handle may be used from any thread, one at a time.
unsafe impl Send for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the launches and graphs that used the handle kept it until they were over.
            let _ = unsafe { blas::destroy_handle(self.0) };
        }
    }
}

/// Enqueues `c = a b` for row-major matrices of `N` by `N`.
fn multiply(
    stream: &DeviceStream,
    handle: &Arc<Mutex<Handle>>,
    [a, b]: [&Slice<f32>; 2],
    c: &mut Slice<f32>,
) -> Launch {
    assert_eq!([a.len(), b.len(), c.len()], [N * N; 3]);
    let (handle, n) = (handle.clone(), N as i32);
    let arguments = Arguments::new().reads(a).reads(b).overwrites(c);
    // SAFETY: cuBLAS works on the raw stream, reads `a` and `b` and writes `c`, which have its size.
    unsafe {
        stream.call_library(arguments, move |raw| -> Result<(), CublasError> {
            let [a, b, c] = [0, 1, 2].map(|index| raw.pointers()[index] as *mut f32);
            let mut handle = handle.lock().unwrap();
            if handle.0.is_null() {
                handle.0 = blas::create_handle()?;
            }
            blas::set_stream(handle.0, raw.stream().cast())?;
            // cuBLAS is column-major, so the factors change places.
            blas::sgemm(handle.0, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &1.0, b, n, a, n, &0.0, c, n)
        })
    }
}

async fn step(
    stream: DeviceStream,
    handle: &Arc<Mutex<Handle>>,
    total: &mut Slice<f32>,
) -> millstream::Result<()> {
    let mut a = stream.zeros(N * N).await?;
    let mut b = stream.zeros(N * N).await?;
    let mut product = stream.zeros(N * N).await?;
    stream.launch(generate(&mut a, &mut b).over(N * N));
    multiply(&stream, handle, [&a, &b], &mut product);
    stream.launch(add_positive(&product, total).over(N * N)).await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::cuda(0).await?;
    // SAFETY: this only loads the library. Without it, cudarc would panic.
    if !unsafe { sys::is_culib_present() } {
        return Err("cuBLAS (libcublas) is not installed, or is not on the library path".into());
    }
    let (stream, handle) = (device.stream(), Arc::default());
    let mut total = stream.zeros::<f32>(N * N).await?;

    step(stream.clone(), &handle, &mut total).await?;
    let graph = stream.capture(|recording| step(recording, &handle, &mut total)).await?;
    stream.replay(&graph);
    stream.replay(&graph);

    for (i, got) in stream.read(&total).await?.into_iter().enumerate() {
        let product: f32 = (0..N).map(|k| entry(i / N * N + k, 3) * entry(k * N + i % N, 5)).sum();
        assert_eq!(got, 3.0 * product.max(0.0), "element {i}");
    }
    println!("One live run and two replays on {} gave the host's result.", device.info().name);
    Ok(())
}
