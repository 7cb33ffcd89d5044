//! A stand-in for the NVIDIA driver. Its memory is the host's, and its streams run when asked about.
//!
//! It knows one kernel beside the built-in ones. `probe(digit, cell)` appends a decimal digit to a
//! `u64`, fails a check if the cell is then [`FAULTY`] or more, and waits while the GPU is held if its
//! grid is more than one block. It ends at once if its stop word is set, or it relays a request to stop.

#![allow(clippy::undocumented_unsafe_blocks, reason = "the callers keep the real driver's rules")]

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use millstream_driver::sync::Mutex;
use millstream_ir::{Fault, abi};

use crate::library::Library;
use crate::library::types::{CopyNode, DeviceAttribute, KernelNode, LaunchConfig, MemsetNode};

pub(super) const FAULTY: u64 = 1_000_000;

/// Something that a [`library`] may lack, beside functions. Making a memory pool then fails.
pub(super) const ROOM_FOR_A_POOL: &str = "room for a pool";

/// Does some work, or says that it can't yet.
pub(super) type Op = Arc<dyn Fn(&FakeGpu) -> bool + Send + Sync>;

#[derive(Default)]
pub(super) struct FakeGpu {
    pub(super) held: bool,
    /// Whether another process has the GPU, so that no stream's work runs.
    pub(super) is_descheduled: bool,
    /// How many operations run although `is_descheduled`, as in a very short time slice.
    pub(super) short_time_slice: usize,
    /// What queries fail with.
    pub(super) error: u32,
    /// What launches, and updates of copy nodes, fail with.
    pub(super) refusal: u32,
    /// What only launches of `probe` fail with.
    pub(super) probe_refusal: u32,
    pub(super) destroyed_graphs: usize,
    pub(super) updated_nodes: usize,
    pub(super) programmatic_launches: usize,
    pub(super) programmatic_edges: usize,
    /// What allocations fail with.
    pub(super) shortage: u32,
    pub(super) modules: usize,
    pub(super) ptx: Vec<u8>,
    /// Each stream's remaining work, and how much it has done.
    pub(super) streams: Vec<(VecDeque<Op>, usize)>,
    /// Each event's stream, and how much that had been given.
    events: Vec<(usize, usize)>,
    pub(super) graphs: Vec<Vec<Op>>,
}

impl FakeGpu {
    pub(super) fn run(&mut self) {
        let ready = |state: &Self, at: usize| {
            (!state.is_descheduled || state.short_time_slice > 0)
                && state.streams[at].0.front().is_some_and(|op| op(state))
        };
        while let Some(at) = (0..self.streams.len()).rev().find(|&at| ready(self, at)) {
            self.streams[at].0.pop_front();
            self.streams[at].1 += 1;
            self.short_time_slice = self.short_time_slice.saturating_sub(1);
        }
    }
}

thread_local! {
    static CURRENT: Cell<Option<&'static Mutex<FakeGpu>>> = const { Cell::new(None) };
}

fn with<T>(work: impl FnOnce(&mut FakeGpu) -> T) -> T {
    work(&mut CURRENT.get().expect("a context is current").lock())
}

fn give<T>(out: *mut T, value: T) -> u32 {
    unsafe { out.write(value) };
    0
}

fn push<T: Default>(list: &mut Vec<T>) -> usize {
    list.push(T::default());
    list.len() - 1
}

fn enqueue(stream: usize, op: Op) -> u32 {
    with(|state| state.streams[stream].0.push_back(op));
    0
}

fn add_node(out: *mut usize, graph: usize, op: Op) -> u32 {
    let node = with(|state| {
        state.graphs[graph].push(op);
        state.graphs[graph].len()
    });
    give(out, node)
}

fn at<T>(address: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(address as usize)
}

fn always(work: impl Fn() + Send + Sync + 'static) -> Op {
    Arc::new(move |_| (work(), true).1)
}

fn copy(dst: u64, src: u64, bytes: usize) -> Op {
    always(move || unsafe { at::<u8>(dst).copy_from(at(src), bytes) })
}

fn repeat(dst: u64, stride: u64, count: u64, piece: Vec<u8>) -> Op {
    always(move || {
        for index in 0..count {
            unsafe { at::<u8>(dst + index * stride).copy_from(piece.as_ptr(), piece.len()) };
        }
    })
}

fn memset(dst: u64, value: u32, width: u32, count: usize) -> Op {
    repeat(dst, width.into(), count as u64, value.to_le_bytes()[..width as usize].to_vec())
}

const KERNELS: [&CStr; 4] = [c"arm", c"fill", c"ms_probe", c"copy"];

fn kernel(function: usize, blocks: u32, arguments: *const *const c_void) -> Op {
    let argument = |index| unsafe { *arguments.add(index) };
    let word = |index| unsafe { *argument(index).cast::<u64>() };
    let (first, second, third) = (word(0), word(1), word(2));
    if function == 0 {
        return always(move || unsafe {
            (0..third).for_each(|n| *at(first + 32 * n) = [0, second + 64 * n]);
        });
    }
    if KERNELS[function] == c"copy" {
        return if third == 0 { always(|| ()) } else { copy(first, second, 4 * third as usize) };
    }
    if function == 1 {
        let bytes: u32 = [3, 4].map(|n| unsafe { *argument(n).cast::<u32>() }).iter().product();
        let piece = unsafe { std::slice::from_raw_parts(argument(5).cast(), bytes as usize) };
        return repeat(first, third, second, piece.to_vec());
    }
    let (slot, digit, cell) = (word(3), word(4), word(5));
    Arc::new(move |state| unsafe {
        let record = *at::<u64>(slot + 8);
        if at::<u32>(record + abi::STOP_REQUEST as u64).read_volatile() != 0 {
            (*at(record + abi::STOP_RELAYED as u64), *at(slot)) = (abi::STOP, abi::STOP);
        }
        if *at::<u32>(slot) != 0 {
            return true;
        } else if blocks > 1 && state.held {
            return false;
        }
        let (cell, [claim, record]) = (&mut *at::<u64>(cell), &mut *at::<[u64; 2]>(slot));
        *cell = *cell * 10 + digit;
        if *cell >= FAULTY && std::mem::replace(claim, 1) == 0 {
            *at(*record) = Fault::new(1, [*cell, 0, 0]);
        }
        true
    })
}

/// Makes a lookup from closures that capture nothing. Any other function does nothing and succeeds.
macro_rules! exports {
    ($($($name:literal)|+ => ($($arg:tt: $type:ty),*) $body:block)*) => {
        fn export(name: &str) -> *mut c_void {
            extern "C" fn succeed() -> u32 {
                0
            }
            match name {
                $($($name)|+ => {
                    extern "C" fn function($($arg: $type),*) -> u32 $body
                    function as *mut c_void
                })*
                _ => succeed as *mut c_void,
            }
        }
    };
}

exports! {
    "cuDeviceGetCount" => (out: *mut i32) { give(out, 1) }
    "cuDevicePrimaryCtxRetain" => (out: *mut &Mutex<FakeGpu>, _: i32) {
        give(out, Box::leak(Box::default()))
    }
    "cuCtxGetCurrent" => (out: *mut Option<&Mutex<FakeGpu>>) { give(out, CURRENT.get()) }
    "cuCtxSetCurrent" => (context: Option<&'static Mutex<FakeGpu>>) { (CURRENT.set(context), 0).1 }
    "cuStreamCreateWithPriority" => (out: *mut usize, _: u32, _: i32) {
        give(out, with(|state| push(&mut state.streams)))
    }
    "cuEventCreate" => (out: *mut usize, _: u32) { give(out, with(|state| push(&mut state.events))) }
    "cuEventRecord" => (event: usize, stream: usize) {
        with(|state| {
            let (left, done) = &state.streams[stream];
            state.events[event] = (stream, done + left.len());
            state.error
        })
    }
    "cuEventQuery" => (event: usize) {
        with(|state| {
            state.run();
            let (stream, count) = state.events[event];
            if state.error != 0 || state.streams[stream].1 >= count { state.error } else { 600 }
        })
    }
    "cuStreamWaitEvent" => (stream: usize, event: usize, _: u32) {
        let (other, count) = with(|state| state.events[event]);
        enqueue(stream, Arc::new(move |state| state.streams[other].1 >= count))
    }
    "cuMemAlloc_v2" | "cuMemAllocFromPoolAsync" | "cuMemHostAlloc" => (out: *mut usize, bytes: usize) {
        give(out, vec![u128::MAX; bytes.div_ceil(16)].leak().as_mut_ptr().expose_provenance())
            + with(|state| state.shortage)
    }
    "cuMemcpyHtoDAsync_v2" | "cuMemcpyDtoHAsync_v2" | "cuMemcpyDtoDAsync_v2" =>
        (dst: u64, src: u64, bytes: usize, stream: usize) { enqueue(stream, copy(dst, src, bytes)) }
    "cuMemsetD8Async" => (dst: u64, value: u8, count: usize, stream: usize) {
        enqueue(stream, memset(dst, value.into(), 1, count))
    }
    "cuMemsetD32Async" => (dst: u64, value: u32, count: usize, stream: usize) {
        enqueue(stream, memset(dst, value, 4, count))
    }
    "cuStreamWriteValue32_v2" => (stream: usize, dst: u64, value: u32) {
        let write = memset(dst, value, 4, 1);
        with(|state| {
            // On an H100, an idle stream's write can come while another process still has the GPU.
            match state.streams[stream].0.is_empty() {
                true => _ = write(state),
                false => state.streams[stream].0.push_back(write),
            }
            state.run();
        });
        0
    }
    "cuLinkAddData_v2" => (_: usize, _: u32, data: *const u8, bytes: usize) {
        with(|state| state.ptx = unsafe { std::slice::from_raw_parts(data, bytes) }.to_vec());
        0
    }
    "cuLinkComplete" => (_: usize, out: *mut *const u8, bytes: *mut usize) {
        give(out, b"cubin".as_ptr()) + give(bytes, 5)
    }
    "cuModuleLoadData" => () { (with(|state| state.modules += 1), 0).1 }
    "cuModuleUnload" => () { (with(|state| state.modules -= 1), 0).1 }
    "cuModuleGetFunction" => (out: *mut usize, _: usize, name: *const c_char) {
        let name = unsafe { CStr::from_ptr(name) };
        KERNELS.iter().position(|&known| known == name).map_or(500, |index| give(out, index))
    }
    "cuFuncGetAttribute" => (out: *mut i32) { give(out, 1024) }
    "cuLaunchKernelEx" => (config: &LaunchConfig, function: usize, arguments: *const *const c_void) {
        let refusal = with(|state| {
            state.programmatic_launches += config.attribute_count as usize;
            state.refusal.max(if KERNELS[function] == c"ms_probe" { state.probe_refusal } else { 0 })
        });
        if refusal != 0 {
            return refusal;
        }
        enqueue(config.stream.0.addr(), kernel(function, config.grid[0], arguments))
    }
    "cuGraphCreate" => (out: *mut usize) { give(out, with(|state| push(&mut state.graphs))) }
    "cuGraphAddKernelNode_v2" => (out: *mut usize, graph: usize, _: usize, _: usize, node: &KernelNode) {
        add_node(out, graph, kernel(node.function.0.addr(), node.grid[0], node.arguments))
    }
    "cuGraphAddMemsetNode" => (out: *mut usize, graph: usize, _: usize, _: usize, node: &MemsetNode) {
        add_node(out, graph, memset(node.dst, node.value, node.element_bytes, node.width))
    }
    "cuGraphAddMemcpyNode" => (out: *mut usize, graph: usize, _: usize, _: usize, node: &CopyNode) {
        add_node(out, graph, copy(node.dst.device, node.src.device, node.extent[0]))
    }
    "cuGraphAddDependencies_v2" => () { (with(|state| state.programmatic_edges += 1), 0).1 }
    "cuGraphInstantiateWithFlags" => (out: *mut usize, graph: usize) { give(out, graph) }
    "cuGraphExecKernelNodeSetParams_v2" => (graph: usize, place: usize, node: &KernelNode) {
        let op = kernel(node.function.0.addr(), node.grid[0], node.arguments);
        with(|state| (state.graphs[graph][place - 1], state.updated_nodes) = (op, state.updated_nodes + 1));
        0
    }
    "cuGraphExecMemcpyNodeSetParams" => (graph: usize, place: usize, node: &CopyNode) {
        with(|state| {
            state.graphs[graph][place - 1] = copy(node.dst.device, node.src.device, node.extent[0]);
            state.refusal
        })
    }
    "cuGraphExecDestroy" => () { (with(|state| state.destroyed_graphs += 1), 0).1 }
    "cuGraphLaunch" => (graph: usize, stream: usize) {
        with(|state| state.streams[stream].0.extend(state.graphs[graph].iter().cloned()));
        0
    }
}

/// A driver for CUDA `VERSION` with one GPU of compute capability `SM`, which lacks some functions.
pub(super) fn library<const VERSION: u32, const SM: i32>(
    lacking: &[&str],
) -> millstream_driver::Result<&'static Library> {
    extern "C" fn version<const VERSION: u32>(out: *mut u32) -> u32 {
        give(out, VERSION)
    }
    extern "C" fn attribute<const SM: i32>(out: *mut i32, which: DeviceAttribute) -> u32 {
        let value = match which {
            DeviceAttribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => SM / 10,
            DeviceAttribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => SM % 10,
            _ => 128,
        };
        give(out, value)
    }
    extern "C" fn out_of_memory() -> u32 {
        2
    }
    let lookup = |name: &str| {
        NonNull::new(match name {
            _ if lacking.contains(&name) => ptr::null_mut(),
            "cuMemPoolCreate" | "cuMemAllocFromPoolAsync" if lacking.contains(&ROOM_FOR_A_POOL) => {
                out_of_memory as *mut c_void
            }
            "cuDriverGetVersion" => version::<VERSION> as *mut c_void,
            "cuDeviceGetAttribute" => attribute::<SM> as *mut c_void,
            _ => export(name),
        })
    };
    Ok(Box::leak(Box::new(unsafe { Library::start(&lookup) }?)))
}
